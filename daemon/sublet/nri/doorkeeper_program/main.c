/* An NRI plugin that refuses to create a fractional container which the daemon has not seen.
 *
 * It is static and needs no Python, so that the runtime itself can start it before any container.
 * It serves the socket in NRI_PLUGIN_SOCKET, and ends with it. ../doorkeeper.py has the rest. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "wire.h"

#define NAME "sublet-doorkeeper"
#define INDEX "99" /* after the daemon, whose adjustments it then sees */

enum { CREATE_CONTAINER_EVENT = 1 << 3 };
enum { FAILED_PRECONDITION = 9, UNIMPLEMENTED = 12 };
/* Field numbers, as in ../nri.proto. */
enum { KEY = 1, ANNOTATIONS = 6, CONTAINER_NAME = 3, MOUNTS = 9, DESTINATION = 1, SOURCE = 3 };

static char state[1024];
static bool is_dismissed;

static bool read_text(const char *path, char *into, size_t room) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    ssize_t size = read(file, into, room - 1);
    close(file);
    into[size > 0 ? size : 0] = '\0';
    return size >= 0;
}

static const char *own_file(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/doorkeeper/%s", state, name);
    return path;
}

static bool has_fraction(Bytes pod, Bytes container, const char *prefix) {
    Bytes name = field(container, CONTAINER_NAME), each;
    while (next_field(&pod, ANNOTATIONS, &each)) {
        Bytes key = field(each, KEY);
        if (skip(&key, text(prefix)) && skip(&key, name) &&
            (equals(key, ".gpu-memory.request") || equals(key, ".gpu-memory.limit")))
            return true;
    }
    while (next_field(&container, MOUNTS, &each)) {
        Bytes destination = field(each, DESTINATION);
        if (skip(&destination, text("/.sublet-claims/"))) return true;
    }
    return false;
}

static bool was_seen(Bytes container) {
    Bytes each;
    for (Bytes rest = container; next_field(&rest, ANNOTATIONS, &each);)
        if (equals(field(each, KEY), "sublet/seen")) return true;
    /* Release 0.1.0 leaves no such mark, but always a mount. */
    while (next_field(&container, MOUNTS, &each)) {
        Bytes source = field(each, SOURCE);
        if (skip(&source, text(state)) &&
            (skip(&source, text("/tenants/")) || skip(&source, text("/mps/"))))
            return true;
    }
    return false;
}

static void put_status(Draft *response, int code, const char *message) {
    Draft status = {0};
    put_number(&status, 1, code);
    put_bytes(&status, 2, text(message));
    put_bytes(response, 1, bytes_of(&status));
}

static void judge(Bytes request, Draft *response) {
    char prefix[512], refusal[sizeof state + 256];
    Bytes pod = field(request, 1), container = field(request, 2);
    is_dismissed = !read_text(own_file("prefix"), prefix, sizeof prefix); /* sublet was removed */
    if (is_dismissed || !has_fraction(pod, container, prefix) || was_seen(container)) return;
    snprintf(refusal, sizeof refusal,
             "sublet: the daemon is away, and nothing would cap this container's GPU memory; it "
             "starts once the daemon is back. If sublet was uninstalled, remove %s on the node",
             state);
    put_status(response, FAILED_PRECONDITION, refusal);
}

/* The lock lasts as long as this process, which is how the daemon knows. */
static void report_for_duty(void) {
    int file = open(own_file("on-duty"), O_RDONLY | O_CLOEXEC);
    if (file >= 0) flock(file, LOCK_SH);
}

static void answer(Bytes call, Draft *response) {
    Bytes method = field(call, 2), request = field(call, 3);
    Draft reply = {0};
    if (equals(method, "Configure")) {
        put_number(&reply, 2, CREATE_CONTAINER_EVENT);
    } else if (equals(method, "Synchronize")) {
        if (equals(field(request, 3), "\1")) put_number(&reply, 2, true); /* more is to come */
        else report_for_duty();
    } else if (equals(method, "CreateContainer")) {
        judge(request, response);
    } else if (!equals(method, "Shutdown")) {
        put_status(response, UNIMPLEMENTED, "");
    }
    put_bytes(response, 2, bytes_of(&reply));
}

static bool register_with(int socket) {
    Draft registration = {0}, call = {0};
    put_bytes(&registration, 1, text(NAME));
    put_bytes(&registration, 2, text(INDEX));
    put_bytes(&call, 1, text("nri.pkg.api.v1alpha1.Runtime"));
    put_bytes(&call, 2, text("RegisterPlugin"));
    put_bytes(&call, 3, bytes_of(&registration));
    return send_message(socket, RUNTIME_SERVICE, 1, REQUEST, bytes_of(&call));
}

/* Started from the daemon's container, it would keep that container's mounts alive. */
static void move_to_the_host(void) {
    int mounts = open("/proc/1/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (mounts < 0) return;
    setns(mounts, CLONE_NEWNS);
    close(mounts);
}

int main(int count, char **arguments) {
    if (count > 1) {
        snprintf(state, sizeof state, "%s", arguments[1]);
        move_to_the_host();
    } else { /* the runtime passes no arguments */
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s.state", arguments[0]);
        read_text(path, state, sizeof state);
    }
    const char *descriptor = getenv("NRI_PLUGIN_SOCKET");
    int socket = descriptor ? atoi(descriptor) : -1;
    fcntl(socket, F_SETFL, 0); /* blocking, however it was handed over */
    if (!register_with(socket)) return EXIT_FAILURE;
    uint32_t stream;
    Bytes call;
    while (!is_dismissed && receive_call(socket, &stream, &call)) {
        Draft response = {0};
        answer(call, &response);
        if (!send_message(socket, PLUGIN_SERVICE, stream, RESPONSE, bytes_of(&response))) break;
    }
    return EXIT_SUCCESS;
}
