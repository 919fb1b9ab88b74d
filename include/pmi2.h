/* PMI-2, as pmishim provides it. SPDX-License-Identifier: MIT
 *
 * It shares one session with PMI-1, and the rules at the top of pmi.h hold here too. */
#ifndef PMISHIM_PMI2_H
#define PMISHIM_PMI2_H

/* With pmi.h included, before or after, these are PMI-1's. */
#ifndef PMI_VERSION
#define PMI_VERSION 2
#define PMI_SUBVERSION 0
#endif

/* What portable programs assume. pmishim takes keys of up to 256 bytes. */
#define PMI2_MAX_KEYLEN 64
#define PMI2_MAX_VALLEN 1024
#define PMI2_MAX_ATTRVALUE 1024
#define PMI2_ID_NULL (-1)

#define PMI2_SUCCESS 0
#define PMI2_FAIL (-1)
#define PMI2_ERR_INIT 1
#define PMI2_ERR_NOMEM 2
#define PMI2_ERR_INVALID_ARG 3
#define PMI2_ERR_INVALID_KEY 4
#define PMI2_ERR_INVALID_KEY_LENGTH 5
#define PMI2_ERR_INVALID_VAL 6
#define PMI2_ERR_INVALID_VAL_LENGTH 7
#define PMI2_ERR_INVALID_LENGTH 8
#define PMI2_ERR_INVALID_NUM_ARGS 9
#define PMI2_ERR_INVALID_ARGS 10
#define PMI2_ERR_INVALID_NUM_PARSED 11
#define PMI2_ERR_INVALID_KEYVALP 12
#define PMI2_ERR_INVALID_SIZE 13
#define PMI2_ERR_OTHER 14

#define HAVE_PMIX_RING 1

/* MPICH's form of an info item. */
typedef struct PMI2_keyval_t {
    const char *key;
    const char *val;
} PMI2_keyval_t;

/* Slurm's and Flux's form of an info item. */
typedef struct MPID_Info {
    int handle;
    int pobj_mutex;
    int ref_count;
    struct MPID_Info *next;
    char *key;
    char *value;
} MPID_Info;
#define PMI2U_Info MPID_Info

/* The same as in pmi.h, which explains it. */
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

typedef struct PMI2_Connect_comm {
    int (*read)(void *buffer, int length, void *context);
    int (*write)(const void *buffer, int length, void *context);
    void *ctx;
    /* One member, under MPICH's name and under Slurm's and Flux's. */
#ifdef __GNUC__
    __extension__ /* C99 has no unnamed unions. */
#endif
    union {
        int isMain;
        int isMaster;
    };
} PMI2_Connect_comm_t;

#ifdef __cplusplus
extern "C" {
#endif

/* Any of the four may be NULL. */
int PMI2_Init(int *spawned, int *size, int *rank, int *appnum);
/* Returns 1 or 0, not a status. */
int PMI2_Initialized(void);
/* Outside a session it succeeds and does nothing. */
int PMI2_Finalize(void);
/* Prints the message and ends the whole job with the code. Does not return. */
int PMI2_Abort(int code, const char *message);
/* Changes nothing: every call is thread-safe. */
int PMI2_Set_threaded(int threaded);

int PMI2_Job_GetId(char *id, int length);
/* The rank, and the size of the whole job. Both also answer outside a session, where the launcher's
 * variables tell them. */
int PMI2_Job_GetRank(int *rank);
int PMI2_Info_GetSize(int *size);

/* A NULL value is the empty one. */
int PMI2_KVS_Put(const char *key, const char *value);
/* A full barrier. */
int PMI2_KVS_Fence(void);
/* A `job` that is NULL or was never connected means this one. `source` is only a hint, and may be wrong or
 * PMI2_ID_NULL. `found_length`, which may be NULL, gets the value's length without the NUL. If the buffer is
 * too short, it gets the beginning of the value, the call succeeds, and `found_length` is negated. */
int PMI2_KVS_Get(const char *job, int source, const char *key, char *value, int length, int *found_length);
/* A barrier after which each rank has the values of the ranks before and after it. */
int PMIX_Ring(const char *value, int *rank, int *size, char *left, char *right, int length);

/* Seen by the ranks of this node at once, with no fence. With `wait`, the get lasts until the put.
 * In every get of an attribute `found` may be NULL, and an absent one then gives PMI2_ERR_INVALID_KEY. */
int PMI2_Info_PutNodeAttr(const char *name, const char *value);
int PMI2_Info_GetNodeAttr(const char *name, char *value, int length, int *found, int wait);
/* PMI_process_mapping, universeSize, and whatever else the launcher serves. */
int PMI2_Info_GetJobAttr(const char *name, char *value, int length, int *found);
/* The same for an attribute that is a list of integers with commas between. `count` may be NULL. */
int PMI2_Info_GetNodeAttrIntArray(const char *name, int *array, int length, int *count, int *found);
int PMI2_Info_GetJobAttrIntArray(const char *name, int *array, int length, int *count, int *found);

/* `info` may point to a PMI2_keyval_t or to an MPID_Info. The two cannot be told apart, so it is never read. */
int PMI2_Nameserv_publish(const char *service, const void *info, const char *port);
int PMI2_Nameserv_lookup(const char *service, const void *info, char *port, int length);
int PMI2_Nameserv_unpublish(const char *service, const void *info);

/* Like PMI_Spawn_multiple in pmi.h. `infos` has an array of items for each program. `preput` is an array of
 * PMI2_keyval_t, or of pointers to MPID_Info. The two forms cannot be told apart, so a call with any item
 * fails unless PMISHIM_PMI2_INFO is `mpich` or `slurm`. `job`, which may be NULL, needs 16 bytes. It gets an
 * id for PMI2_Job_Connect, which PMI2_Job_GetId then gives in the new job. */
int PMI2_Job_Spawn(int count, const char *commands[], int argcs[], const char **argvs[], const int maxprocs[],
                   const int info_sizes[], const void *infos, int preput_count, const void *preput,
                   char *job, int job_length, int errors[]);
/* Lets this rank pass `job` to PMI2_KVS_Get. It is not collective, and `connection` is never used.
 * Both jobs need `pmishim run`. The other job's puts show once it has fenced, and while it runs. One of its ranks
 * must have called this function too, unless the job's id came from PMI2_Job_Spawn. */
int PMI2_Job_Connect(const char *job, PMI2_Connect_comm_t *connection);
int PMI2_Job_Disconnect(const char *job);

#ifdef __cplusplus
}
#endif

#endif
