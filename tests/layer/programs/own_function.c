/* Is linked to a function that only the mock driver has, and prints what that gives. */
#include <stdio.h>

long long clWeighMOCK(int, long long, int, int, int, int, int, int, int, const int *);

int main(void) { printf("%lld\n", clWeighMOCK(1, 10000000000, 2, 3, 4, 5, 6, 7, 8, &(int){9})); }
