#include "accounting/descriptors.h"

#include <errno.h>
#include <fcntl.h>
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
