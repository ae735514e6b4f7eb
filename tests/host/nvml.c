/* NVIDIA's management library, and the calls by which CUDA numbers GPUs. GPUS has a letter for each GPU:
 * r is an RTX 4090, k a K620, m an A100 with two MIG instances, e one with none, l is lost and n is forbidden.
 * NODE is a number that makes the UUIDs those of another machine. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char kind(long device) { return getenv("GPUS")[device % 100 - 1]; }
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlSystemGetDriverVersion(char *text) { strcpy(text, "580.65.06"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = strlen(getenv("GPUS")); return 0; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *device) {
    if (kind(index + 1) == 'n') return 4;
    *device = index + 1;
    return 0;
}

int nvmlDeviceGetName(long device, char *text) {
    strcpy(text, kind(device) == 'r' ? "NVIDIA GeForce RTX 4090" : kind(device) == 'k' ? "Quadro K620" : "NVIDIA A100");
    return kind(device) == 'l' ? 15 : 0;
}

int nvmlDeviceGetUUID(long device, char *text) {
    sprintf(text, "%s-%02lx000000-0000-0000-0000-%012d", device > 100 ? "MIG" : "GPU", device, getenv("NODE") ? atoi(getenv("NODE")) : 0);
    return 0;
}

int nvmlDeviceGetMigMode(long device, unsigned *mode) { *mode = !!strchr("me", kind(device)); return *mode ? 0 : 3; }
int nvmlDeviceGetMaxMigDeviceCount(long device, unsigned *count) { *count = 7; return 0; }

int nvmlDeviceGetMigDeviceHandleByIndex(long device, unsigned index, long *instance) {
    *instance = device + 100 * (index + 1);
    return kind(device) == 'm' && index < 2 ? 0 : 6;
}

/* CUDA_SEES has the slot of the one GPU that CUDA_VISIBLE_DEVICES leaves. */
int cuInit(unsigned flags) { return getenv("CUDA_SEES") ? 0 : 100; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetUuid(char *uuid) { memset(uuid, 0, 16); uuid[0] = atoi(getenv("CUDA_SEES")) + 1; return 0; }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
