#include "system.h"

#if defined(__x86_64__)
__asm__(".globl _start\n_start: mov %rsp, %rdi\n call start");

long system_call(long number, long first, long second, long third) {
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return number;
}
#elif defined(__aarch64__)
__asm__(".globl _start\n_start: mov x0, sp\n bl start");

long system_call(long number, long first, long second, long third) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}
#endif

/* The kernel has put the number of arguments there, then the arguments, then the environment. */
__attribute__((used)) void start(long *stack) {
    char **arguments = (char **)(stack + 1);
    system_call(EXIT, run(arguments, arguments + *stack + 1), 0, 0);
}

int memcmp(const void *one, const void *other, size_t size) {
    const unsigned char *left = one, *right = other;
    for (size_t at = 0; at < size; at++)
        if (left[at] != right[at]) return left[at] - right[at];
    return 0;
}

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t at = 0; at < size; at++) ((char *)to)[at] = ((const char *)from)[at];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (size_t at = 0; at < size; at++) ((char *)to)[at] = (char)byte;
    return to;
}

size_t strlen(const char *string) {
    size_t size = 0;
    while (string[size]) size++;
    return size;
}
