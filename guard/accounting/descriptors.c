#include "accounting/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

int descriptor_above_standard(int number) {
    if (number < 0 || number > STDERR_FILENO) return number;
    int higher = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(number);
    return higher;
}

struct descriptor descriptor_keep(int number) {
    struct stat file;
    if (number < 0 || fstat(number, &file) != 0) return (struct descriptor){0};
    return (struct descriptor){number, file.st_dev, file.st_ino};
}

bool descriptor_is_intact(const struct descriptor *descriptor) {
    struct stat file;
    return descriptor->number && fstat(descriptor->number, &file) == 0 &&
           file.st_dev == descriptor->device && file.st_ino == descriptor->inode;
}

void descriptor_close(struct descriptor *descriptor) {
    if (descriptor_is_intact(descriptor)) close(descriptor->number);
    descriptor->number = 0;
}

bool descriptors_ran_out(int error) { return error == EMFILE || error == ENFILE; }

union enclosure {
    struct cmsghdr header;
    char space[CMSG_SPACE(MOST_ENCLOSED * sizeof(int))];
};

static struct msghdr message_of(struct iovec *bytes, union enclosure *enclosure, int count) {
    return (struct msghdr){.msg_iov = bytes,
                           .msg_iovlen = 1,
                           .msg_control = enclosure,
                           .msg_controllen = CMSG_LEN(count * sizeof(int))};
}

bool descriptor_send(int socket, int number, const void *bytes, size_t size) {
    union enclosure enclosure = {.space = {0}};
    enclosure.header = (struct cmsghdr){CMSG_LEN(sizeof number), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&enclosure.header), &number, sizeof number);
    struct msghdr message = message_of(&(struct iovec){(void *)bytes, size}, &enclosure, 1);
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) == (ssize_t)size;
}

int descriptors_receive(int socket, int *numbers, int most, void *bytes, size_t size, int flags) {
    union enclosure enclosure = {.space = {0}};
    struct msghdr message = message_of(&(struct iovec){bytes, size}, &enclosure, most);
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC)) <= 0 ||
        message.msg_controllen < CMSG_LEN(0) || enclosure.header.cmsg_type != SCM_RIGHTS)
        return 0;
    size_t enclosed = enclosure.header.cmsg_len - CMSG_LEN(0);
    memcpy(numbers, CMSG_DATA(&enclosure.header), enclosed);
    return (int)(enclosed / sizeof *numbers);
}
