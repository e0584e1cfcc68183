/* An NRI plugin that refuses to create a fractional container which the daemon has not seen.
 *
 * It is static and needs no Python, so that the runtime itself can start it before any container.
 * It serves the socket in NRI_PLUGIN_SOCKET, and ends with it. ../doorkeeper.py has the rest. */
#include "system.h"
#include "wire.h"

#define NAME "sublet-doorkeeper"
#define INDEX "99" /* after the daemon, whose adjustments it then sees */

enum { CREATE_CONTAINER_EVENT = 1 << 3 };
enum { FAILED_PRECONDITION = 9, UNIMPLEMENTED = 12 };
/* Field numbers, as in ../nri.proto. */
enum { KEY = 1, ANNOTATIONS = 6, CONTAINER_NAME = 3, MOUNTS = 9, DESTINATION = 1, SOURCE = 3 };

static char state[1024];
static bool is_dismissed;

/* Valid until the next call, and cut short if need be. */
static const char *joined(const char *start, const char *end) {
    static char both[sizeof state + 256];
    size_t size = 0;
    while (*start && size < sizeof both - 1) both[size++] = *start++;
    while (*end && size < sizeof both - 1) both[size++] = *end++;
    both[size] = '\0';
    return both;
}

static long open_file(const char *path) {
    return system_call(OPENAT, AT_FDCWD, (long)path, O_RDONLY);
}

static bool read_text(const char *path, char *into, long room) {
    long file = open_file(path);
    if (file < 0) return false;
    long size = system_call(READ, file, (long)into, room - 1);
    system_call(CLOSE, file, 0, 0);
    into[size > 0 ? size : 0] = '\0';
    return size >= 0;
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
    char prefix[512];
    Bytes pod = field(request, 1), container = field(request, 2);
    /* With the state folder gone, sublet has been removed. */
    is_dismissed = !read_text(joined(state, "/doorkeeper/prefix"), prefix, sizeof prefix);
    if (is_dismissed || !has_fraction(pod, container, prefix) || was_seen(container)) return;
    put_status(response, FAILED_PRECONDITION,
               joined("sublet: the daemon is away, and nothing would cap this container's GPU "
                      "memory; it starts once the daemon is back. If sublet was uninstalled, "
                      "remove this folder on the node: ",
                      state));
}

/* The lock lasts as long as this process, which is how the daemon knows. */
static void report_for_duty(void) {
    system_call(FLOCK, open_file(joined(state, "/doorkeeper/on-duty")), LOCK_SH, 0);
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
    long mounts = open_file("/proc/1/ns/mnt");
    system_call(SETNS, mounts, CLONE_NEWNS, 0);
    system_call(CLOSE, mounts, 0, 0);
}

static int socket_in(char **environment) {
    for (; *environment; environment++) {
        Bytes digits = text(*environment);
        if (!skip(&digits, text("NRI_PLUGIN_SOCKET="))) continue;
        int socket = 0;
        for (size_t at = 0; at < digits.size; at++) socket = 10 * socket + digits.data[at] - '0';
        return socket;
    }
    return -1;
}

int run(char **arguments, char **environment) {
    if (arguments[1] && strlen(arguments[1]) < sizeof state) {
        memcpy(state, arguments[1], strlen(arguments[1]));
        move_to_the_host();
    } else { /* the runtime passes no arguments */
        read_text(joined(arguments[0], ".state"), state, sizeof state);
    }
    int socket = socket_in(environment);
    system_call(FCNTL, socket, F_SETFL, 0); /* blocking, however it was handed over */
    if (!register_with(socket)) return 1;
    uint32_t stream;
    Bytes call;
    while (!is_dismissed && receive_call(socket, &stream, &call)) {
        Draft response = {0};
        answer(call, &response);
        if (!send_message(socket, PLUGIN_SERVICE, stream, RESPONSE, bytes_of(&response))) break;
    }
    return 0;
}
