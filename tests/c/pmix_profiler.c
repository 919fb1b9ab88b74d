/* A preloaded tool that wraps PMIx, as profilers do. It prints what it saw at finalize. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pmix.h>
#include <stdio.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static int data_gets, failed_data_gets, undefined_rank_gets, fences, puts_made, probes;

pmix_status_t PMIx_Get(const pmix_proc_t *proc, const char key[], const pmix_info_t info[], size_t count, pmix_value_t **value)
{
    pmix_status_t status = NEXT(PMIx_Get)(proc, key, info, count, value);
    const int is_data = strncmp(key, "pmix.", 5) != 0;
    data_gets += is_data;
    failed_data_gets += is_data && status != PMIX_SUCCESS;
    undefined_rank_gets += is_data && proc->rank == PMIX_RANK_UNDEF;
    return status;
}

pmix_status_t PMIx_Get_nb(const pmix_proc_t *proc, const char key[], const pmix_info_t info[], size_t count,
                          pmix_value_cbfunc_t done, void *state)
{
    probes++;
    return NEXT(PMIx_Get_nb)(proc, key, info, count, done, state);
}

pmix_status_t PMIx_Fence(const pmix_proc_t procs[], size_t proc_count, const pmix_info_t info[], size_t count)
{
    fences++;
    return NEXT(PMIx_Fence)(procs, proc_count, info, count);
}

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t *value)
{
    puts_made++;
    return NEXT(PMIx_Put)(scope, key, value);
}

pmix_status_t PMIx_Finalize(const pmix_info_t info[], size_t count)
{
    printf("profile fences=%d failed=%d undefined=%d gets=%d\n", fences, failed_data_gets, undefined_rank_gets, data_gets);
    printf("profile puts=%d\nprofile probes=%d\n", puts_made, probes);
    fflush(stdout);
    return NEXT(PMIx_Finalize)(info, count);
}
