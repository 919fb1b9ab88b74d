/* What a source written for the headers of pmishim 0.1.0 may use. */

char *spawn(const char *key, char *value, int argc, char **argv, PMI2_Connect_comm_t *connection) {
    const char *commands[] = {pmishim_version()};
    int ones[] = {1}, errors[1], size;
    PMI_keyval_t item = {key, value}, *options;
    PMI2_keyval_t item2 = {key, key};
    const PMI_keyval_t *infos[] = {&item};
    const PMI2_keyval_t *infos2[] = {&item2};

    connection->isMain = PMI_TRUE;
    PMI_Spawn_multiple(1, commands, 0, ones, ones, infos, 1, &item, errors);
    PMI2_Job_Spawn(1, commands, ones, 0, ones, ones, infos2, 1, &item2, 0, 0, errors);
    PMI2_Nameserv_unpublish("service", key);
    PMI2_Set_threaded(1);
    PMI_Args_to_keyval(&argc, &argv, &options, &size);
    return item.val;
}
