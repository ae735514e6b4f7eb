/* A stand-in for NVIDIA's driver. With it TensorFlow searches for GPUs and libraries, creates the device, and compiles
 * for it. Its memory is the host's and its kernels do nothing, so it never shows that a GPU computes. It goes into
 * validation containers only.
 *
 * The real CUDA runtime, cuBLAS and cuDNN do not start on it. So it stands in for those too, but only in the check
 * gpu-compile, which loads this same file under their names.
 *
 * It is linked against no C library, so it loads under any glibc; these functions come from the process.
 */
typedef unsigned long size_t;
char *getenv(const char *name);
int atoi(const char *digits);
void *mmap(void *address, size_t bytes, int protection, int flags, int file, long offset);
void *memmove(void *to, const void *from, size_t bytes);
void *memset(void *to, int byte, size_t bytes);
int memcmp(const void *one, const void *other, size_t bytes);

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101 };
#define MEMORY ((size_t)8 << 30)
#define SUCCEEDS(name) int name() { return SUCCESS; }
#define GIVES(name, type, value) int name(type *out) { *out = (type)(value); return SUCCESS; }
#define GIVES_HANDLE(name) GIVES(name, size_t, new_handle())

/* How the probe tells this from a real driver. */
int tfmatrix_stand_in = 1;

/* stand-in.so is this file, compiled by `./run-nox -s stand-in`. A test finds the source's hash in it. */
#ifdef SOURCE_HASH
const char stand_in_source[] = SOURCE_HASH;
#endif

/* What TensorFlow has handed over: modules of machine code, and PTX that it could not compile itself. */
int stand_in_machine_code, stand_in_ptx;

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

/* 86 for compute capability 8.6. With none, there is no device. */
static int capability(void) { return setting("TFMATRIX_STAND_IN_CAPABILITY"); }

static int copy(char *to, int size, const char *from) {
    while (size-- > 1 && *from) *to++ = *from++;
    *to = 0;
    return SUCCESS;
}

static int allocate(void **address, size_t bytes) {
    *address = mmap(0, bytes + 1, 3, 0x4022, -1, 0); /* read and write; private, anonymous and not reserved */
    return *address == (void *)-1 ? OUT_OF_MEMORY : SUCCESS;
}

static size_t new_handle(void) {
    void *page;
    allocate(&page, 1);
    return (size_t)page;
}

/* The device. */

int cuInit() { return capability() ? SUCCESS : NO_DEVICE; }
GIVES(cuDriverGetVersion, int, 12090)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceTotalMem_v2, size_t, MEMORY)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 16)
GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 16)
GIVES(cuDeviceCanAccessPeer, int, 0)
int cuDeviceGet(int *device, int index) { *device = index; return index ? INVALID_DEVICE : SUCCESS; }
int cuDeviceGetName(char *name, int size, int device) { return copy(name, size, "tfmatrix stand-in"); }
int cuDeviceGetPCIBusId(char *id, int size, int device) { return copy(id, size, "0000:01:00.0"); }
int cuGetErrorName(int error, const char **name) { *name = "STAND_IN_ERROR"; return SUCCESS; }
int cuGetErrorString(int error, const char **text) { *text = "the stand-in driver cannot do that"; return SUCCESS; }
SUCCEEDS(nvmlInit_v2)

int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = capability() / 10;
    *minor = capability() % 10;
    return SUCCESS;
}

/* By the numbers of CUdevice_attribute. */
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case 5: *value = 0x7fffffff; break;           /* blocks of a grid, in x */
    case 6: case 7: *value = 65535; break;        /* in y and z */
    case 8: *value = 48 << 10; break;             /* shared memory of a block */
    case 81: case 97: *value = 96 << 10; break;   /* of a multiprocessor, and of a block that asks for more */
    case 10: *value = 32; break;                  /* warp size */
    case 12: case 82: *value = 65536; break;      /* registers */
    case 13: case 36: *value = 1500000; break;    /* clock rates */
    case 16: *value = 40; break;                  /* multiprocessors: TensorFlow ignores a small GPU */
    case 102: *value = 1; break;                  /* virtual memory management */
    case 38: *value = 4 << 20; break;             /* L2 cache */
    case 75: *value = capability() / 10; break;
    case 76: *value = capability() % 10; break;
    default: *value = attribute < 100 ? 1024 : 0; /* the later ones are optional features */
    }
    return SUCCESS;
}

/* Contexts, streams and events. All work is done at once, so nothing is ever pending. */

GIVES(cuDevicePrimaryCtxRetain, size_t, 8)
GIVES(cuCtxGetCurrent, size_t, 8)
GIVES(cuCtxGetDevice, int, 0)
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *flags = *active = 0; return SUCCESS; }
int cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = *greatest = 0; return SUCCESS; }
SUCCEEDS(cuDevicePrimaryCtxSetFlags) SUCCEEDS(cuDevicePrimaryCtxSetFlags_v2)
SUCCEEDS(cuDevicePrimaryCtxRelease) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSynchronize)

GIVES_HANDLE(cuStreamCreate) GIVES_HANDLE(cuStreamCreateWithPriority) GIVES_HANDLE(cuEventCreate)
SUCCEEDS(cuStreamQuery) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent) SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventQuery) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventDestroy_v2)
GIVES(cuEventElapsedTime, float, 1)
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return SUCCESS; }
int cuLaunchHostFunc(void *stream, void (*function)(void *), void *data) { function(data); return SUCCESS; }

int cuStreamAddCallback(void *stream, void (*callback)(void *, int, void *), void *data) {
    callback(stream, SUCCESS, data);
    return SUCCESS;
}

/* Memory. It is given back when the process ends. */

#define COPIES(name) int name(void *to, const void *from, size_t bytes) { memmove(to, from, bytes); return SUCCESS; }
#define FILLS(name, type) int name(type *to, type value, size_t count) { while (count--) *to++ = value; return SUCCESS; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = MEMORY; return SUCCESS; }
int cuMemAlloc_v2(void **address, size_t bytes) { return allocate(address, bytes); }
int cuMemHostAlloc(void **address, size_t bytes) { return allocate(address, bytes); }
SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemFreeHost) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuMemHostUnregister)
GIVES(cuMemGetAllocationGranularity, size_t, 2 << 20)
int cuMemAddressReserve(void **address, size_t bytes) { return allocate(address, bytes); }
GIVES_HANDLE(cuMemCreate)
SUCCEEDS(cuMemMap) SUCCEEDS(cuMemSetAccess) SUCCEEDS(cuMemUnmap) SUCCEEDS(cuMemRelease) SUCCEEDS(cuMemAddressFree)
COPIES(cuMemcpyHtoD_v2) COPIES(cuMemcpyDtoH_v2) COPIES(cuMemcpyDtoD_v2)
COPIES(cuMemcpyHtoDAsync_v2) COPIES(cuMemcpyDtoHAsync_v2) COPIES(cuMemcpyDtoDAsync_v2)
FILLS(cuMemsetD8_v2, char) FILLS(cuMemsetD8Async, char) FILLS(cuMemsetD32_v2, int) FILLS(cuMemsetD32Async, int)

/* Modules and kernels. PTX is counted and not compiled: the check wants to see the image's own ptxas do that. */

static int load(size_t *module, const char *image) {
    if (!memcmp(image, "\177ELF", 4)) stand_in_machine_code++;
    else if (memcmp(image, "\120\355\125\272", 4)) stand_in_ptx++; /* a fatbin is one of the wheel's own kernels */
    *module = new_handle();
    return SUCCESS;
}

int cuModuleLoadData(size_t *module, const char *image) { return load(module, image); }
int cuModuleLoadDataEx(size_t *module, const char *image) { return load(module, image); }
int cuModuleLoadFatBinary(size_t *module, const char *image) { return load(module, image); }
GIVES_HANDLE(cuModuleGetFunction)
GIVES(cuFuncGetAttribute, int, 0)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuLaunchKernel) SUCCEEDS(cuLaunchKernelEx)

/* TensorFlow 2.14 and 2.15 record a run of kernels as a graph. */
GIVES_HANDLE(cuGraphInstantiate) GIVES_HANDLE(cuGraphInstantiate_v2) GIVES_HANDLE(cuGraphInstantiateWithFlags)
SUCCEEDS(cuStreamBeginCapture_v2)
int cuGraphExecUpdate(void *running, void *graph, void *node, int *result) { return *result = SUCCESS; }
int cuGraphExecUpdate_v2(void *running, void *graph, int *result) { return *result = SUCCESS; }
SUCCEEDS(cuGraphLaunch) SUCCEEDS(cuGraphDestroy) SUCCEEDS(cuGraphExecDestroy) SUCCEEDS(cuDeviceGraphMemTrim)
int cuStreamEndCapture(void *stream, size_t *graph) { *graph = new_handle(); return SUCCESS; }
int cuGraphGetNodes(void *graph, void *nodes, size_t *count) { *count = 1; return SUCCESS; }

int cuModuleGetGlobal_v2(void **address, size_t *bytes) {
    if (bytes) *bytes = 1 << 20;
    return allocate(address, 1 << 20);
}

/* TensorFlow 1.13 does not load unless these are there. */
SUCCEEDS(cuCtxEnablePeerAccess) SUCCEEDS(cuCtxGetSharedMemConfig) SUCCEEDS(cuCtxSetSharedMemConfig)
SUCCEEDS(cuDeviceGetProperties) SUCCEEDS(cuMemAllocManaged) SUCCEEDS(cuMemGetAddressRange_v2)
SUCCEEDS(cuOccupancyMaxPotentialBlockSize) SUCCEEDS(cuPointerGetAttribute)

/* The CUDA runtime, cuBLAS and cuDNN, for gpu-compile. */

GIVES(cudaGetDevice, int, 0)
GIVES(cudaGetDeviceCount, int, 1)
GIVES(cudaDriverGetVersion, int, 12090)
GIVES(cudaRuntimeGetVersion, int, setting("TFMATRIX_STAND_IN_CUDA"))
SUCCEEDS(cudaSetDevice) SUCCEEDS(cudaFree) SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaLaunchKernel)
/* TensorFlow divides by some of these limits. The first 256 bytes are the name. */
int cudaGetDeviceProperties(int *words) { return cuMemsetD32_v2(words + 64, 1024, 96); }
int cudaGetDeviceProperties_v2(int *words) { return cudaGetDeviceProperties(words); }
const char *cudaGetErrorString() { return "the stand-in driver cannot do that"; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return cuCtxGetStreamPriorityRange(least, greatest); }
GIVES_HANDLE(cudaGraphInstantiate) /* 2.14 records its graphs through the runtime */
SUCCEEDS(cudaStreamBeginCapture) SUCCEEDS(cudaGraphLaunch) SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
int cudaGraphExecUpdate(void *running, void *graph, int *result_from_12, int *result) {
    return *(setting("TFMATRIX_STAND_IN_CUDA") < 12000 ? result : result_from_12) = SUCCESS;
}
int cudaStreamEndCapture(void *stream, size_t *graph) { return cuStreamEndCapture(stream, graph); }
int cudaStreamIsCapturing(void *stream, int *status) { return cuStreamIsCapturing(stream, status); }
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { return cuGraphGetNodes(graph, nodes, count); }
size_t __cudaRegisterFatBinary() { return (size_t)&tfmatrix_stand_in; }
SUCCEEDS(__cudaRegisterFatBinaryEnd) SUCCEEDS(__cudaUnregisterFatBinary) SUCCEEDS(__cudaRegisterFunction)
SUCCEEDS(__cudaRegisterVar) SUCCEEDS(__cudaPushCallConfiguration) SUCCEEDS(__cudaPopCallConfiguration)

GIVES_HANDLE(cublasCreate_v2) GIVES_HANDLE(cublasLtCreate)
SUCCEEDS(cublasSetStream_v2) SUCCEEDS(cublasSetWorkspace_v2) SUCCEEDS(cublasGetPointerMode_v2)
SUCCEEDS(cublasSetPointerMode_v2) SUCCEEDS(cublasGetMathMode) SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSgemm_v2) SUCCEEDS(cublasGemmEx) SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasLtDestroy)

GIVES_HANDLE(cudnnCreate)
SUCCEEDS(cudnnSetStream) SUCCEEDS(cudnnDestroy)

int cudnnGetProperty(int part, int *value) {
    *value = part == 0 ? setting("TFMATRIX_STAND_IN_CUDNN") / 100 : part == 1 ? setting("TFMATRIX_STAND_IN_CUDNN") % 100 : 0;
    return SUCCESS;
}
