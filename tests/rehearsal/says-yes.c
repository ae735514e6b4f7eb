/* The stand-in driver, grown until TensorFlow can run every GPU check on it. It computes nothing.
 *
 * Here are the calls whose answers TensorFlow uses. driver.py adds "success" for every other call that a wheel names.
 * It lacks the stand-in's mark, so the probe takes it for a real driver. It must never leave the tests.
 */
#define tfmatrix_stand_in says_yes
#define cuInit one_cuInit
#define cuDeviceGetCount one_cuDeviceGetCount
#define cudaGetDeviceCount one_cudaGetDeviceCount
#define cuDeviceGet one_cuDeviceGet
#define cuDevicePrimaryCtxRetain one_cuDevicePrimaryCtxRetain
#define cuCtxGetCurrent one_cuCtxGetCurrent
#define cuCtxSetCurrent one_cuCtxSetCurrent
#define cuCtxGetDevice one_cuCtxGetDevice
#define cuMemGetInfo_v2 one_cuMemGetInfo_v2
#define cuPointerGetAttribute one_cuPointerGetAttribute
#define cuMemAlloc_v2 one_cuMemAlloc_v2
#define cuModuleLoadData one_cuModuleLoadData
#define cuModuleLoadDataEx one_cuModuleLoadDataEx
#define cuModuleLoadFatBinary one_cuModuleLoadFatBinary
#include "stand-in.c"
#undef cuModuleLoadData
#undef cuModuleLoadDataEx
#undef cuModuleLoadFatBinary
#undef cuMemAlloc_v2
#undef cuPointerGetAttribute
#undef cuInit
#undef cuDeviceGetCount
#undef cudaGetDeviceCount
#undef cuDeviceGet
#undef cuDevicePrimaryCtxRetain
#undef cuCtxGetCurrent
#undef cuCtxSetCurrent
#undef cuCtxGetDevice
#undef cuMemGetInfo_v2

/* Several GPUs. SAYS_YES_GPUS has a letter for each: h for healthy, f for full, x for held in exclusive mode, and l
 * for lost. CUDA_VISIBLE_DEVICES chooses among them by index. */

static int visible(char *states) {
    const char *every = getenv("SAYS_YES_GPUS"), *chosen = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0, total = 0;
    while (every[total]) total++;
    if (!chosen) return memmove(states, every, total), total;
    for (; *chosen >= '0' && *chosen < '0' + total; chosen += chosen[1] ? 2 : 1) states[count++] = every[*chosen - '0'];
    return count;
}

static char state(int device) { char states[10]; return device < visible(states) ? states[device] : 0; }
static __thread size_t context;

void take_over_linked_calls(void);
int cuInit() { take_over_linked_calls(); return state(0) ? SUCCESS : NO_DEVICE; }
int cuDeviceGetCount(int *count) { char states[10]; *count = visible(states); return SUCCESS; }
int cudaGetDeviceCount(int *count) { return cuDeviceGetCount(count); }
int cuDeviceGet(int *device, int index) { *device = index; return state(index) ? SUCCESS : INVALID_DEVICE; }
int cuCtxSetCurrent(size_t given) { context = given; return SUCCESS; }
GIVES(cuCtxGetCurrent, size_t, context)
GIVES(cuCtxGetDevice, int, context ? context / 8 - 1 : 0)

int cuDevicePrimaryCtxRetain(size_t *made, int device) {
    *made = 8 * (device + 1);
    return state(device) == 'x' ? 46 : state(device) == 'l' ? 999 : SUCCESS;
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    *total = MEMORY;
    *free = state(context ? context / 8 - 1 : 0) == 'f' ? 100 << 20 : MEMORY;
    return SUCCESS;
}

/* The GPU's memory has addresses of its own, as TensorFlow checks which side a pointer is on. */
#define FIRST_ADDRESS ((size_t)1 << 44)
static size_t next_address = FIRST_ADDRESS;

int cuMemAlloc_v2(void **address, size_t bytes) {
    *address = mmap((void *)__sync_fetch_and_add(&next_address, MEMORY), bytes, 3, 0x4022, -1, 0);
    return SUCCESS;
}

int cudaPointerGetAttributes(int *words, size_t address) {
    words[0] = words[1] = address >= FIRST_ADDRESS && address < next_address ? 2 : 1;
    return SUCCESS;
}

int cuPointerGetAttribute(void *out, int attribute) {
    enum { CONTEXT = 1, MEMORY_TYPE = 2, ON_DEVICE = 2 };
    if (attribute == CONTEXT) *(size_t *)out = context;
    else *(int *)out = attribute == MEMORY_TYPE ? ON_DEVICE : 0;
    return SUCCESS;
}

/* If SAYS_YES_MODULES names a folder, each module that the driver is given is saved there, for a test to judge. */

int snprintf(char *text, size_t size, const char *format, ...), mkstemp(char *path), close(int file);
long write(int file, const void *bytes, size_t count);
size_t strlen(const char *text);

static int save_and_load(size_t *module, const char *image) {
    enum { ELF_HEADER = 64, FATBIN_HEADER = 16 };
    if (getenv("SAYS_YES_MODULES")) {
        char path[4096];
        size_t size = strlen(image);
        if (!memcmp(image, "\177ELF", 4)) size = ELF_HEADER;
        if (!memcmp(image, "\120\355\125\272", 4)) size = FATBIN_HEADER + *(size_t *)(image + 8);
        snprintf(path, sizeof path, "%s/XXXXXX", getenv("SAYS_YES_MODULES"));
        int file = mkstemp(path);
        write(file, image, size);
        close(file);
    }
    return load(module, image);
}

int cuModuleLoadData(size_t *module, const char *image) { return save_and_load(module, image); }
int cuModuleLoadDataEx(size_t *module, const char *image) { return save_and_load(module, image); }
int cuModuleLoadFatBinary(size_t *module, const char *image) { return save_and_load(module, image); }

int nvmlSystemGetDriverVersion(char *text, int size) { return copy(text, size, "580.65.06"); }

/* Some wheels have the CUDA runtime or NCCL linked in, where no library can replace them. driver.py finds those
 * functions in the symbol table, and writes take_over_linked_calls, which makes each of them jump to ours. */

void *dlopen(const char *path, int flags);
int mprotect(void *page, size_t bytes, int protection);

void take_over(const char *library, size_t offset, void *ours) {
    enum { LAZY = 1, NO_LOAD = 4, PAGE = 4096, READ_WRITE_RUN = 7 };
    char **loaded_at = dlopen(library, LAZY | NO_LOAD), jump[] = "\x49\xbb--------\x41\xff\xe3"; /* by way of r11 */
    if (!loaded_at) return;
    memmove(jump + 2, &ours, 8);
    mprotect((void *)((size_t)(*loaded_at + offset) & -PAGE), 2 * PAGE, READ_WRITE_RUN);
    memmove(*loaded_at + offset, jump, sizeof jump - 1);
}

/* The CUDA runtime. */

COPIES(cudaMemcpy) COPIES(cudaMemcpyAsync)
FILLS(cudaMemset, char) FILLS(cudaMemsetAsync, char)
int cudaMalloc(void **address, size_t bytes) { return allocate(address, bytes); }
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, 16)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 16)
int cudaDeviceGetAttribute(int *value, int attribute, int device) { return cuDeviceGetAttribute(value, attribute, 0); }

int cudaFuncGetAttributes(int *words) {
    memset(words, 0, 56);
    words[6] = 1024;           /* threads of a block */
    words[8] = words[9] = 70;  /* the versions of its PTX and its machine code */
    return SUCCESS;
}

/* cuDNN. */

static int cudnn(void) { return setting("TFMATRIX_STAND_IN_CUDNN"); }
size_t cudnnGetVersion() { return cudnn() / 100 * (cudnn() < 900 ? 1000 : 10000) + cudnn() % 100 * 100; }
const char *cudnnGetErrorString() { return "the stand-in driver cannot do that"; }

#define GIVES_SIZE(name, size, ...) int name(__VA_ARGS__, size_t *out) { *out = size; return SUCCESS; }
typedef void *any;

/* Its RNNs. The probe's LSTM has 8 units and 8 inputs: 4 gates, each with two matrices and two biases, of floats. */
enum { UNITS = 8, WEIGHTS = 4 * UNITS * (2 * UNITS + 2) * 4 };
GIVES_SIZE(cudnnGetRNNWeightSpaceSize, WEIGHTS, any a, any b)
GIVES_SIZE(cudnnGetRNNParamsSize, WEIGHTS, any a, any b, any c)
GIVES_SIZE(cudnnGetRNNWorkspaceSize, 256, any a, any b, any c, any d)
GIVES_SIZE(cudnnGetRNNTrainingReserveSize, 256, any a, any b, any c, any d)
GIVES_SIZE(cudnnDropoutGetStatesSize, 256, any a)
int cudnnGetRNNTempSpaceSizes(any a, any b, any c, any d, size_t *work, size_t *reserve) { *work = *reserve = 256; return SUCCESS; }
/* TensorFlow takes a null descriptor to mean that there are no sequence lengths. */
int cudnnCreateRNNDataDescriptor(size_t *descriptor) { *descriptor = 1; return SUCCESS; }
int cudnnGetRNNDescriptor(any handle, any rnn, int *units) { *units = UNITS; return SUCCESS; }
int cudnnGetRNNDescriptor_v6(any handle, any rnn, int *units) { *units = UNITS; return SUCCESS; }
int cudnnGetRNNProjectionLayers(any handle, any rnn, int *in, int *out) { *in = UNITS; *out = 0; return SUCCESS; }

int cudnnGetRNNDescriptor_v8(any rnn, any a, any b, any c, any d, any e, any f, any g, any h, any i, int *units, int *projected) {
    *units = *projected = UNITS;
    return SUCCESS;
}

int cudnnGetTensorNdDescriptor(any tensor, int most, int *type, int *count, int *sizes) {
    *type = 0, *count = 3, sizes[0] = sizes[1] = sizes[2] = 1;
    return SUCCESS;
}

int cudnnGetFilterNdDescriptor(any filter, int most, int *type, int *format, int *count, int *sizes) {
    *format = 0;
    return cudnnGetTensorNdDescriptor(filter, most, type, count, sizes);
}

/* Its convolutions by algorithm, up to cuDNN 8: any algorithm will do, and needs no workspace. */
GIVES_SIZE(cudnnGetConvolutionForwardWorkspaceSize, 0, any a, any b, any c, any d, any e, any f)
GIVES_SIZE(cudnnGetConvolutionBackwardDataWorkspaceSize, 0, any a, any b, any c, any d, any e, any f)
GIVES_SIZE(cudnnGetConvolutionBackwardFilterWorkspaceSize, 0, any a, any b, any c, any d, any e, any f)

#define PICKS(name) int name(any a, any b, any c, any d, any e, any f, any g, int *algorithm) { return *algorithm = 0; }
PICKS(cudnnGetConvolutionForwardAlgorithm) PICKS(cudnnGetConvolutionBackwardDataAlgorithm)
PICKS(cudnnGetConvolutionBackwardFilterAlgorithm)

/* Its graph API. Every graph has one engine, with no knobs, notes or workspace. */
int cudnnBackendCreateDescriptor(int type, size_t *descriptor) { *descriptor = new_handle(); return SUCCESS; }

int cudnnBackendGetAttribute(any descriptor, int attribute, int type, long most, long *count, long *values) {
    enum { INT64 = 3, HEURISTIC_RESULTS = 202, CONFIG_ENGINE = 300, PLAN_CONFIG = 401, GRAPH_ENGINE_COUNT = 802 };
    long found = type == INT64 || attribute == HEURISTIC_RESULTS || attribute == CONFIG_ENGINE || attribute == PLAN_CONFIG;
    if (count) *count = found;
    if (type == INT64 && most && values) *values = attribute == GRAPH_ENGINE_COUNT;
    return SUCCESS;
}

/* cuSOLVER and cuBLAS say through a last argument whether the matrix could be factored. */
#define FACTORS(name, ...) int name(__VA_ARGS__, int *fault) { return *fault = SUCCESS; }
#define FIVE any a, any b, any c, any d, any e
FACTORS(cublasSgetrfBatched, FIVE) FACTORS(cusolverDnSpotrfBatched, FIVE)
FACTORS(cusolverDnSgetrf, FIVE, any f, any g) FACTORS(cusolverDnSpotrf, FIVE, any f, any g)
FACTORS(cusolverDnSgetrs, FIVE, any f, any g, any h, any i) FACTORS(cublasSgetrsBatched, FIVE, any f, any g, any h, any i)
int cusolverDnSgetrf_bufferSize(FIVE, int *size) { *size = 256; return SUCCESS; }
int cusolverDnSpotrf_bufferSize(FIVE, int *size) { *size = 256; return SUCCESS; }
