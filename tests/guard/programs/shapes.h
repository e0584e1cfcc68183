// Prints what matters of a function's type to its callers: for each parameter its size, and for a
// pointer the size of what it points to, which is 0 if that is not known.
#include <stdio.h>

template <class T> auto size_of(int) -> decltype(sizeof(T)) { return sizeof(T); }
template <class T> size_t size_of(...) { return 0; }

template <class T> struct Shape {
    static void print() { printf(" %s:%zu", __is_floating_point(T) ? "float" : "int", sizeof(T)); }
};

template <class T> struct Shape<T *> {
    static void print() { printf(" pointer:%zu", size_of<T>(0)); }
};

template <class Result, class... Parameters> void shape(const char *name, Result (*)(Parameters...)) {
    printf("%s", name);
    Shape<Result>::print();
    (Shape<Parameters>::print(), ...);
    puts("");
}

#define SHAPE(name, ...) shape(#name, (decltype(&name))0);
#define NUMBER(label, value) printf("%s %lld\n", label, (long long)(value));
