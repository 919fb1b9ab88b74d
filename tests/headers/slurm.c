/* What a source written for Slurm's pmi.h and pmi2.h may use. Flux's pmi2.h has the same types. */

#if HAVE_PMIX_RING != 1 || PMI_ERR_INVALID_KVS != 14
#error a constant is missing
#endif

int spawn_and_publish(char *key, char *value) {
    const char *commands[] = {"true"};
    int ones[] = {1}, argcs[] = {0}, errors[1];
    char text[PMI2_MAX_VALLEN];
    MPID_Info last = {0, 0, 0, 0, key, value};
    struct PMI2U_Info first;
    PMI2U_Info *list = &first;
    const struct MPID_Info *infos[] = {list};

    first.handle = first.pobj_mutex = first.ref_count = 0;
    first.next = &last;
    first.key = key;
    first.value = value;
    return PMI2_Job_Spawn(1, commands, argcs, 0, ones, ones, infos, 1, infos, text, sizeof text, errors)
        || PMI2_Nameserv_publish("service", list, "port")
        || PMI2_Nameserv_lookup("service", list, text, sizeof text)
        || PMI2_Nameserv_unpublish("service", list);
}

int connect_to(const char *job) {
    PMI2_Connect_comm_t connection;
    connection.read = 0;
    connection.write = 0;
    connection.ctx = 0;
    connection.isMaster = 1;
    return PMI2_Job_Connect(job, &connection);
}

int first_option(int argc, char **argv, char **key, char **value) {
    PMI_BOOL initialized = PMI_FALSE;
    struct PMI_keyval_t *options;
    int parsed, size;

    if (PMI_Initialized(&initialized) || PMI_Parse_option(argc, argv, &parsed, &options, &size) || size == 0)
        return PMI_FAIL;
    *key = options[0].key; /* Not const in Slurm's header. */
    *value = options[0].val;
    return PMI_Free_keyvals(options, size);
}
