/* PMI-1, as pmishim provides it. SPDX-License-Identifier: MIT
 *
 * Every function returns PMI_SUCCESS or one of the errors below, and may be called from any thread.
 * Lengths count the NUL. A text that does not fit its buffer gives PMI_ERR_INVALID_LENGTH, and the
 * buffer is left as it was. Outside PMI_Init ... PMI_Finalize, and in a forked child, the answer is
 * PMI_ERR_INIT, except from PMI_Initialized, PMI_Abort, the option helpers, and where noted. */
#ifndef PMISHIM_PMI_H
#define PMISHIM_PMI_H

/* pmi2.h defines these too, if it comes first. */
#undef PMI_VERSION
#undef PMI_SUBVERSION
#define PMI_VERSION 1
#define PMI_SUBVERSION 2

/* The longest port of the name service, with its NUL. */
#define PMI_MAX_PORT_NAME 1024

#define PMI_SUCCESS 0
#define PMI_FAIL (-1)
#define PMI_ERR_INIT 1
#define PMI_ERR_NOMEM 2
#define PMI_ERR_INVALID_ARG 3
#define PMI_ERR_INVALID_KEY 4
#define PMI_ERR_INVALID_KEY_LENGTH 5
#define PMI_ERR_INVALID_VAL 6
#define PMI_ERR_INVALID_VAL_LENGTH 7
#define PMI_ERR_INVALID_LENGTH 8
#define PMI_ERR_INVALID_NUM_ARGS 9
#define PMI_ERR_INVALID_ARGS 10
#define PMI_ERR_INVALID_NUM_PARSED 11
#define PMI_ERR_INVALID_KEYVALP 12
#define PMI_ERR_INVALID_SIZE 13
#define PMI_ERR_INVALID_KVS 14

typedef int PMI_BOOL;
#define PMI_TRUE 1
#define PMI_FALSE 0

/* Groups for PMI_Barrier_group, in place of a list of ranks. */
#define PMI_GROUP_WORLD ((int *)0)
#define PMI_GROUP_SELF ((int *)1)
#define PMI_GROUP_NODE ((int *)2)

/* Other headers disagree on which members are const. The default is Flux's form. A source that relies on
 * Slurm's or MPICH's gets it with -DPMISHIM_SLURM_KEYVAL or -DPMISHIM_MPICH_KEYVAL. The layout is the same,
 * and the library writes to neither string. */
#ifndef PMISHIM_KEYVAL_DEFINED
#define PMISHIM_KEYVAL_DEFINED
typedef struct PMI_keyval_t {
#if defined(PMISHIM_SLURM_KEYVAL)
    char *key;
    char *val;
#elif defined(PMISHIM_MPICH_KEYVAL)
    const char *key;
    const char *val;
#else
    const char *key;
    char *val;
#endif
} PMI_keyval_t;
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Joins the job. Further calls succeed and change nothing; one PMI_Finalize leaves it. `spawned` may
 * be NULL. */
int PMI_Init(int *spawned);
int PMI_Initialized(PMI_BOOL *initialized);
/* Outside a session it succeeds and does nothing. */
int PMI_Finalize(void);
/* Prints the message and ends the whole job with the code. Does not return. */
int PMI_Abort(int code, const char *message);

/* These two also answer outside a session, where the launcher's variables tell them. */
int PMI_Get_size(int *size);
int PMI_Get_rank(int *rank);

int PMI_Get_universe_size(int *size);

/* Gives -1 where the launcher does not say, as under srun. */
int PMI_Get_appnum(int *appnum);
/* The ranks on this node, in rising order. */
int PMI_Get_clique_size(int *size);
int PMI_Get_clique_ranks(int *ranks, int length);

/* Waits for every rank. Afterwards each can get what any had put before it. */
int PMI_Barrier(void);
/* The same among some ranks. `tag` may be NULL; barriers of one group that threads are in at the same time need
 * different tags. It succeeds for PMI_GROUP_SELF only if it would for every group. Across nodes, some launchers
 * need `pmishim run` for that. */
int PMI_Barrier_group(const int *group, int count, const char *tag);

/* The four limits need no init. A key or value may be one byte longer than its limit, that is, as long as
 * the limit without its NUL. */
/* From Cray's PMI; each is a barrier too. The first gives every rank's `length` bytes, in the order of the
 * ranks. The second gives rank 0's to all. */
int PMI_Allgather(void *mine, void *all, int length);
int PMI_Bcast(void *buffer, int length);

int PMI_KVS_Get_name_length_max(int *length);
int PMI_KVS_Get_key_length_max(int *length);
int PMI_KVS_Get_value_length_max(int *length);
int PMI_Get_id_length_max(int *length);

/* The job's name or, if that does not fit, a 16-byte alias that every call accepts. */
int PMI_KVS_Get_my_name(char *kvsname, int length);
/* Other names for PMI_KVS_Get_my_name. */
int PMI_Get_id(char *id, int length);
int PMI_Get_kvs_domain_id(char *id, int length);

/* A `kvsname` that names no known space means the job's. */
int PMI_KVS_Put(const char *kvsname, const char *key, const char *value);
int PMI_KVS_Commit(const char *kvsname);
/* Does not wait for a put: an absent key gives PMI_ERR_INVALID_KEY. */
int PMI_KVS_Get(const char *kvsname, const char *key, char *value, int length);

/* Makes an empty space, which other ranks can use by its name after the next barrier. */
int PMI_KVS_Create(char *kvsname, int length);
/* For the job's own space it succeeds and does nothing. */
int PMI_KVS_Destroy(const char *kvsname);
/* Walk through a space. An empty key marks the end. */
int PMI_KVS_Iter_first(const char *kvsname, char *key, int key_length, char *value, int value_length);
int PMI_KVS_Iter_next(const char *kvsname, char *key, int key_length, char *value, int value_length);

/* Across nodes, some launchers need `pmishim run`. With PMISHIM_SHARED_DIR the user's other jobs find the name too. */
int PMI_Publish_name(const char *service, const char *port);
int PMI_Unpublish_name(const char *service);
/* Writes the port and its NUL, at most PMI_MAX_PORT_NAME bytes in all. */
int PMI_Lookup_name(const char *service, char *port);

/* Starts a new job of `count` programs, which finds the `preput` keys in its space. Each list in `argvs`
 * ends with NULL and leaves out the program's name. `errors` gets one status for each program. */
int PMI_Spawn_multiple(int count, const char *commands[], const char **argvs[], const int maxprocs[],
                       const int info_sizes[], const PMI_keyval_t *infos[], int preput_count,
                       const PMI_keyval_t preput[], int errors[]);

/* Helpers that pick the library's own options out of a command line. pmishim has none, so they give empty
 * lists and leave the arguments alone. Other headers declare `argv` as a pointer to an array of unknown
 * size, which C++ forbids. */
int PMI_Parse_option(int count, char *args[], int *parsed, PMI_keyval_t **keyvals, int *size);
int PMI_Args_to_keyval(int *argc, void *argv, PMI_keyval_t **keyvals, int *size);
int PMI_Free_keyvals(PMI_keyval_t keyvals[], int size);
int PMI_Get_options(char *options, int *length);

/* Not part of PMI: the version of pmishim, such as "0.1.0". */
const char *pmishim_version(void);

#ifdef __cplusplus
}
#endif

#endif
