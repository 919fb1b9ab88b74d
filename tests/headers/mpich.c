/* What a source written for MPICH's pmi.h and pmi2.h may use. */

#if PMI_VERSION != 1 || PMI_SUBVERSION != 2 || PMI_MAX_PORT_NAME != 1024
#error a constant is missing or wrong
#endif

int spawn_with_pmi1(const char *key, const char *value) {
    const char *commands[] = {"true"};
    int ones[] = {1}, errors[1];
    char port[PMI_MAX_PORT_NAME];
    PMI_keyval_t item = {key, value}; /* Both are const in MPICH's header. */
    const PMI_keyval_t *infos[] = {&item};

    return PMI_Spawn_multiple(1, commands, 0, ones, ones, infos, 1, &item, errors)
        || PMI_Lookup_name("service", port)
        || PMI_Barrier_group(PMI_GROUP_NODE, 0, "tag");
}

int spawn_with_pmi2(const char *key, const char *value) {
    const char *commands[] = {"true"};
    int ones[] = {1}, argcs[] = {0}, errors[1];
    char text[PMI2_MAX_VALLEN];
    PMI2_keyval_t item = {key, value};
    const PMI2_keyval_t *infos[] = {&item};

    return PMI2_Job_Spawn(1, commands, argcs, 0, ones, ones, infos, 1, &item, text, sizeof text, errors)
        || PMI2_Nameserv_publish("service", &item, "port")
        || PMI2_Nameserv_lookup("service", &item, text, sizeof text)
        || PMI2_Nameserv_unpublish("service", &item);
}

int connect_to(const char *job, PMI2_Connect_comm_t *connection) {
    connection->isMain = 1;
    return PMI2_Job_Connect(job, connection);
}
