/* says-yes.c, with the further answers that PyTorch and JAX use. */
#define cudaGetDeviceProperties plain_properties
#define cudaGetDeviceProperties_v2 plain_properties_v2
#define cudnnGetVersion first_patch_of_cudnn
#define cuDevicePrimaryCtxGetState never_active
#include "says-yes.c"
#undef cuDevicePrimaryCtxGetState
#undef cudnnGetVersion
#undef cudaGetDeviceProperties
#undef cudaGetDeviceProperties_v2

/* These fields of cudaDeviceProp have the same places in CUDA 11, 12 and 13. */
int cudaGetDeviceProperties(int *words) {
    enum { TOTAL_MEMORY = 72, SHARED_MEMORY = 74, WARP_SIZE = 77, GRID_WIDTH = 84, MAJOR = 90, MINOR = 91 };
    plain_properties(words);
    cuDeviceGetName((char *)words, 256, 0);
    *(size_t *)(words + TOTAL_MEMORY) = MEMORY;
    *(size_t *)(words + SHARED_MEMORY) = 48 << 10;
    words[WARP_SIZE] = 32;
    words[GRID_WIDTH] = 0x7fffffff;
    return cuDeviceComputeCapability(words + MAJOR, words + MINOR, 0);
}

int cudaGetDeviceProperties_v2(int *words) { return cudaGetDeviceProperties(words); }

/* PyTorch asks the runtime for the driver's functions by name. */
void *dlsym(void *library, const char *name);

int cudaGetDriverEntryPoint(const char *name, void **function, long flags, int *missing) {
    char second_version[200];
    snprintf(second_version, sizeof second_version, "%s_v2", name);
    *function = dlsym(0, second_version);
    if (!*function) *function = dlsym(0, name);
    if (missing) *missing = !*function;
    return SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, long flags, int *missing) {
    return cudaGetDriverEntryPoint(name, function, flags, missing);
}

GIVES_HANDLE(cudaStreamCreateWithFlags) GIVES_HANDLE(cudaStreamCreateWithPriority) GIVES_HANDLE(cudaEventCreateWithFlags)
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = 0, *active = 1; return SUCCESS; }
GIVES(nvmlDeviceGetCount_v2, int, 1)
int cudaHostAlloc(void **address, size_t bytes) { return allocate(address, bytes); }
int cudaMemGetInfo(size_t *free, size_t *total) { return cuMemGetInfo_v2(free, total); }

/* JAX refuses a library that is older than the one that it was built with. */
enum { NEW_ENOUGH = 129900 };
size_t cudnnGetVersion() { return first_patch_of_cudnn() + 99; }
GIVES(cufftGetVersion, int, NEW_ENOUGH) GIVES(cusolverGetVersion, int, NEW_ENOUGH)
int cublasGetProperty(int part, int *value) { *value = part ? 9 : 12; return SUCCESS; }
int cusparseGetProperty(int part, int *value) { return cublasGetProperty(part, value); }
int cublasGetVersion_v2(any handle, int *version) { *version = NEW_ENOUGH; return SUCCESS; }

int cublasLtMatmulAlgoGetHeuristic(FIVE, any f, any g, any most, void *found, int *count) {
    memset(found, 0, 96);
    *count = 1;
    return SUCCESS;
}

/* NVRTC 13 asks for the driver's private functions, to use its cache. It can do without them. */
enum { NOT_SUPPORTED = 801 };
int cuGetExportTable() { return NOT_SUPPORTED; }
