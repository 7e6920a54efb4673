// A stand-in for libcuda.so.1, with one card. It refuses calls that come out of order, as CUDA does, and
// at the first launch writes its pid to the file that CUDA_DOUBLE_PID_FILE names.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201,
       INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_FOUND = 500 };

// Their addresses are the handles, which a caller that cuts them to 32 bits gets wrong.
static char context, module, function;
static int is_initialized, is_current, has_launched;
static char *loaded_ptx;

int cuInit(unsigned flags) {
    is_initialized = flags == 0;
    return is_initialized ? SUCCESS : INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return is_initialized ? SUCCESS : NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal == 0 ? SUCCESS : INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **out, int device) {
    *out = &context;
    return device == 0 ? SUCCESS : INVALID_DEVICE;
}

int cuCtxSetCurrent(void *given) {
    is_current = given == &context;
    return is_current ? SUCCESS : INVALID_CONTEXT;
}

int cuMemAlloc_v2(unsigned long long *address, size_t bytes) {
    *address = 1ull << 40;
    return !is_current ? INVALID_CONTEXT : bytes == 0 ? INVALID_VALUE : SUCCESS;
}

int cuModuleLoadData(void **out, const char *ptx) {
    *out = &module;
    loaded_ptx = strdup(ptx);
    return !is_current ? INVALID_CONTEXT : strstr(ptx, ".version") ? SUCCESS : INVALID_PTX;
}

int cuModuleGetFunction(void **out, void *given, const char *name) {
    char entry[100];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *out = &function;
    return given != &module ? INVALID_HANDLE : strstr(loaded_ptx, entry) ? SUCCESS : NOT_FOUND;
}

int cuLaunchKernel(void *given, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
                   unsigned block_z, unsigned shared_bytes, void *stream, void **parameters, void **extra) {
    unsigned threads = block_x * block_y * block_z;
    if (given != &function || stream) return INVALID_HANDLE;
    if (grid_x * grid_y * grid_z == 0 || threads == 0 || threads > 1024 || shared_bytes || parameters || extra)
        return INVALID_VALUE;
    if (!has_launched) {
        FILE *file = fopen(getenv("CUDA_DOUBLE_PID_FILE"), "w");
        fprintf(file, "%d\n", getpid());
        fclose(file);
        has_launched = 1;
    }
    return SUCCESS;
}

int cuCtxSynchronize(void) {
    usleep(20000);
    return is_current ? SUCCESS : INVALID_CONTEXT;
}
