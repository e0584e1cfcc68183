/* NVIDIA's libraries are linked with the C library's start files, whose _init calls this function
 * if the process has one. This compiler leaves those files out. */
__attribute__((weak, visibility("default"))) void __gmon_start__(void);

__attribute__((constructor(101), disable_tail_calls)) static void start(void) {
    if (__gmon_start__) __gmon_start__();
}
