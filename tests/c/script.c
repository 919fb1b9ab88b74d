/* script FILE: runs the lines "put RANK KEY VALUE", "get RANK KEY VALUE", "absent RANK KEY" and "barrier".
 * Keys and values are in hexadecimal, after an x. */
#include "client.h"

static const char *decode(char *hex)
{
    char *out = hex;
    for (const char *in = hex + 1; *in; in += 2) sscanf(in, "%2hhx", (unsigned char *)out++);
    *out = 0;
    return hex;
}

int main(int argc, char **argv)
{
    static char line[4096], verb[16], key[1024], text[2560], value[1024];
    load();
    join();
    FILE *script = argc > 1 ? fopen(argv[1], "r") : NULL;
    CHECK(script);
    int number = 0;
    while (fgets(line, sizeof line, script)) {
        int status, who;
        number++;
        if (sscanf(line, "%s %d %s %s", verb, &who, key, text) == 1) status = lib.PMI_Barrier();
        else if (who != rank) continue;
        else if (*verb == 'p') status = lib.PMI_KVS_Put(kvsname, decode(key), decode(text));
        else if (*verb == 'a') status = lib.PMI_KVS_Get(kvsname, decode(key), value, sizeof value) != PMI_ERR_INVALID_KEY;
        else status = lib.PMI_KVS_Get(kvsname, decode(key), value, sizeof value) || strcmp(value, decode(text));
        if (status) FAIL("line %d of the script: %s", number, line);
    }
    fclose(script);
    SAY("read %d lines", number);
    return leave();
}
