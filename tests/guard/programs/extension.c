/* Counts on a symbol of whatever opened it, as an interpreter's extensions do. */
#include <stdio.h>

extern int hosts_own_symbol;

void try_the_cap(void) {
    printf("found %d\n", hosts_own_symbol);
    fflush(stdout);
}
