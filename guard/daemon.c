#include "daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "loader.h"
#include "tenant.h"

int daemon_connect(void) {
    int folder = loader_open(".", O_PATH | O_DIRECTORY);
    if (folder < 0) return -1;
    /* The folder's own path may be too long for a socket address. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder);
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection >= 0 && connect(connection, (void *)&address, sizeof address) != 0) {
        close(connection);
        connection = -1;
    }
    close(folder);
    return connection;
}

void daemon_close(int connection) {
    if (connection < 0) return;
    shutdown(connection, SHUT_RDWR); /* a forked child may hold it open */
    close(connection);
}

bool daemon_send(int connection, const char *format, ...) {
    char line[128];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return send(connection, line, (size_t)length, MSG_NOSIGNAL) == length;
}

bool daemon_receive(int connection, char *line, size_t capacity, int64_t deadline) {
    for (size_t length = 0; length < capacity;) {
        int64_t left_ms = (deadline - now_ns()) / 1000000;
        if (left_ms < 0) return false;
        poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1,
             (int)min(left_ms, 3600000) + 1);
        ssize_t received = recv(connection, line + length, capacity - length, 0);
        if (received < 0 && (errno == EAGAIN || errno == EINTR)) continue;
        if (received <= 0) return false;
        length += (size_t)received;
        if (line[length - 1] == '\n') {
            line[length - 1] = '\0';
            return true;
        }
    }
    return false;
}

static void ask(const char *line, int64_t timeout_ms) {
    char reply[16];
    int connection = daemon_connect();
    if (daemon_send(connection, "%s\n", line))
        daemon_receive(connection, reply, sizeof reply, now_ns() + timeout_ms * 1000000);
    daemon_close(connection);
}

void daemon_measure(void) { ask("measure", 1000); }
void daemon_await_mps(void) { ask("mps", tenant.terms->claim_timeout_ms); }

void daemon_report_refusal(int gpu) {
    int connection = daemon_connect();
    daemon_send(connection, "refused %d\n", gpu);
    daemon_close(connection);
}
