/* PMI-1, as pmishim provides it. SPDX-License-Identifier: MIT
 *
 * Every function returns PMI_SUCCESS or one of the errors below, and may be called from any thread.
 * Lengths count the NUL. A text that does not fit its buffer gives PMI_ERR_INVALID_LENGTH, and the
 * buffer is left as it was. Outside PMI_Init ... PMI_Finalize, and in a forked child, the answer is
 * PMI_ERR_INIT, except from PMI_Initialized, PMI_Abort and the option helpers. */
#ifndef PMISHIM_PMI_H
#define PMISHIM_PMI_H

#define PMI_VERSION 1
#define PMI_SUBVERSION 1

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

typedef struct PMI_keyval_t {
    const char *key;
    char *val;
} PMI_keyval_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Joins the job. Further calls succeed and change nothing; one PMI_Finalize leaves it. */
int PMI_Init(int *spawned);
int PMI_Initialized(PMI_BOOL *initialized);
int PMI_Finalize(void);
/* Prints the message and ends the whole job with the code. Does not return. */
int PMI_Abort(int code, const char *message);

int PMI_Get_size(int *size);
int PMI_Get_rank(int *rank);
int PMI_Get_universe_size(int *size);
int PMI_Get_appnum(int *appnum);
/* The ranks on this node, in rising order. */
int PMI_Get_clique_size(int *size);
int PMI_Get_clique_ranks(int *ranks, int length);

/* Waits for every rank. Afterwards each can get what any had put before it. */
int PMI_Barrier(void);
/* The same among some ranks. Where the launcher cannot, it fails even for PMI_GROUP_SELF. */
int PMI_Barrier_group(const int *group, int count, const char *tag);

int PMI_KVS_Get_name_length_max(int *length);
int PMI_KVS_Get_key_length_max(int *length);
int PMI_KVS_Get_value_length_max(int *length);
/* The job's name or, if that does not fit, a 16-byte alias that every call accepts. */
int PMI_KVS_Get_my_name(char *kvsname, int length);
/* Other names for PMI_KVS_Get_my_name and its limit. */
int PMI_Get_id(char *id, int length);
int PMI_Get_kvs_domain_id(char *id, int length);
int PMI_Get_id_length_max(int *length);

int PMI_KVS_Put(const char *kvsname, const char *key, const char *value);
int PMI_KVS_Commit(const char *kvsname);
/* Does not wait for a put: an absent key gives PMI_ERR_INVALID_KEY. */
int PMI_KVS_Get(const char *kvsname, const char *key, char *value, int length);

/* Makes an empty space, which other ranks can use by its name after the next barrier. */
int PMI_KVS_Create(char *kvsname, int length);
int PMI_KVS_Destroy(const char *kvsname);
/* Walk through a space. An empty key marks the end. */
int PMI_KVS_Iter_first(const char *kvsname, char *key, int key_length, char *value, int value_length);
int PMI_KVS_Iter_next(const char *kvsname, char *key, int key_length, char *value, int value_length);

int PMI_Publish_name(const char *service, const char *port);
int PMI_Unpublish_name(const char *service);
/* Writes the port and its NUL, which is at most 1024 bytes. */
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
