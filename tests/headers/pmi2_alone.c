/* What a source may use that includes only pmi2.h. */
#include <pmi2.h>

#if PMI_VERSION != 2 || PMI_SUBVERSION != 0
#error the version is missing or wrong
#endif

char *value_of(const PMI_keyval_t *item) {
    return item->val;
}
