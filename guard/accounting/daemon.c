#include "accounting/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "accounting/folder.h"
#include "accounting/slots.h"
#include "accounting/tenant.h"

/* A path that is too long for a socket address is reached through a descriptor of its folder. */
bool daemon_needs_two_descriptors(void) {
    return strlen(folder_private_path()) + sizeof "socket" >
           sizeof((struct sockaddr_un){0}).sun_path;
}

static void close_quietly(int number) {
    int error = errno;
    if (number >= 0) close(number);
    errno = error;
}

static int connect_to(const struct sockaddr_un *address) {
    int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
    int number = descriptor_above_standard(socket(AF_UNIX, type, 0));
    if (number < 0 || connect(number, (const void *)address, sizeof *address) == 0) return number;
    close_quietly(number);
    return -1;
}

struct descriptor daemon_connect(void) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!daemon_needs_two_descriptors()) {
        stpcpy(stpcpy(address.sun_path, folder_private_path()), "socket");
        return descriptor_keep(connect_to(&address));
    }
    int folder = folder_open_private(".", O_PATH | O_DIRECTORY);
    if (folder < 0) return (struct descriptor){0};
    /* /proc/self is the main thread's, which may have ended. */
    (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/socket",
                   folder);
    int number = connect_to(&address);
    close_quietly(folder);
    return descriptor_keep(number);
}

struct descriptor daemon_connect_at_any_cost(void) {
    struct descriptor connection = daemon_connect();
    if (connection.number || !descriptors_ran_out(errno)) return connection;
    slots_free_descriptors();
    return daemon_connect();
}

void daemon_hang_up(struct descriptor *connection) {
    /* A forked child may hold it open. */
    if (descriptor_is_intact(connection)) shutdown(connection->number, SHUT_RDWR);
    descriptor_close(connection);
    slots_mend();
}

bool daemon_send(const struct descriptor *connection, const char *format, ...) {
    char line[128];
    va_list arguments;
    va_start(arguments, format);
    size_t length = min(vsnprintf(line, sizeof line, format, arguments), sizeof line - 1);
    va_end(arguments);
    return descriptor_is_intact(connection) &&
           send(connection->number, line, length, MSG_NOSIGNAL) == (ssize_t)length;
}

enum tidings daemon_await(const struct descriptor *connection, int milliseconds) {
    struct pollfd watched = {.fd = connection->number, .events = POLLIN | POLLRDHUP};
    if (connection->number) poll(&watched, 1, milliseconds);
    if (!descriptor_is_intact(connection) || watched.revents & ~POLLIN) return HUNG_UP;
    return watched.revents ? A_MESSAGE : SILENCE;
}

/* A byte at a time, so that nothing of the next line is taken. Answers are short. */
bool daemon_receive(const struct descriptor *connection, char *line, size_t capacity,
                    struct patience *patience, int64_t milliseconds) {
    for (size_t length = 0; descriptor_is_intact(connection);) {
        ssize_t received;
        while ((received = recv(connection->number, &line[length], 1, 0)) == 1) {
            if (line[length] == '\n') {
                line[length] = '\0';
                return true;
            }
            if (length < capacity - 1) length++;
        }
        if (!received || (errno != EAGAIN && errno != EINTR)) return false;
        if (patience_is_over(patience, milliseconds)) return false;
        daemon_await(connection, PATIENCE_TICK_MS);
    }
    return false;
}

const char *after_word(const char *line, const char *word) {
    size_t length = strlen(word);
    bool matches = strncmp(line, word, length) == 0 && (!line[length] || line[length] == ' ');
    return matches ? line + length : NULL;
}

static void ask(const char *line, int64_t milliseconds) {
    char reply[16];
    struct descriptor connection = daemon_connect_at_any_cost();
    if (daemon_send(&connection, "%s\n", line))
        daemon_receive(&connection, reply, sizeof reply, &(struct patience){0}, milliseconds);
    daemon_hang_up(&connection);
}

void daemon_measure(void) {
    slots_mend();
    ask("measure", 1000);
}

void daemon_await_mps(void) { ask("mps", tenant.terms->claim_timeout_ms); }

void daemon_report_refusal(const char *cause, int gpu, int64_t bytes) {
    struct descriptor connection = daemon_connect_at_any_cost();
    daemon_send(&connection, "%s %d %" PRId64 "\n", cause, gpu, bytes);
    daemon_hang_up(&connection);
}
