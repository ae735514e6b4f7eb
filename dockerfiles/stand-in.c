/* A stand-in for NVIDIA's driver: just enough for TensorFlow to run its own GPU discovery, with its search
 * for every CUDA library. It runs no kernel and proves none. It goes into validation containers only.
 *
 * It is linked against no C library, so it loads under any glibc; getenv comes from the process.
 */
typedef unsigned long size_t;
char *getenv(const char *name);

enum { SUCCESS = 0, INVALID_DEVICE = 101 };

/* How the probe tells this from a real driver. */
int tfmatrix_stand_in = 1;

/* 86 for compute capability 8.6. */
static int capability(void) {
    const char *digit = getenv("TFMATRIX_STAND_IN_CAPABILITY");
    int number = 0;
    while (digit && *digit) number = number * 10 + *digit++ - '0';
    return number;
}

static int copy(char *to, int size, const char *from) {
    while (size-- > 1 && *from) *to++ = *from++;
    *to = 0;
    return SUCCESS;
}

int cuInit(unsigned flags) { return SUCCESS; }
int cuDriverGetVersion(int *version) { *version = 12090; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = 1; return SUCCESS; }
int cuDeviceGet(int *device, int index) { *device = index; return index ? INVALID_DEVICE : SUCCESS; }
int cuDeviceGetName(char *name, int size, int device) { return copy(name, size, "tfmatrix stand-in"); }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return copy(id, size, "0000:01:00.0"); }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)16 << 30; return SUCCESS; }
int cuGetErrorName(int error, const char **name) { *name = "STAND_IN_ERROR"; return SUCCESS; }
int cuGetErrorString(int error, const char **text) { *text = "the stand-in driver cannot do that"; return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }

int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = capability() / 10;
    *minor = capability() % 10;
    return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 10: *value = 32; break;                /* warp size */
    case 16: *value = 40; break;                /* multiprocessors: TensorFlow passes over a small GPU */
    case 75: *value = capability() / 10; break;
    case 76: *value = capability() % 10; break;
    default: *value = 1024;
    }
    return SUCCESS;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int size, size_t shared) {
    *blocks = 16;
    return SUCCESS;
}
