/* Prints the value of each expression that EXPRESSIONS lists, as the installed pmix.h has it. */
#include <pmix.h>
#include <stddef.h>
#include <stdio.h>

#define SHOW(expression) printf("%s = %lld\n", #expression, (long long)(expression));

int main(void)
{
    EXPRESSIONS
    return 0;
}
