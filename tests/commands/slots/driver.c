// Stands in for both of NVIDIA's libraries, with kernels that do nothing. It has eight GPUs,
// and the last in PCI order is the fastest, so by default CUDA counts them backwards.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GPUS = 8 };

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { *version = 13000; return 0; }
int nvmlSystemGetDriverVersion(char *text, unsigned room) { snprintf(text, room, "580.1"); return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = GPUS; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *gpu) { *gpu = index; return 0; }
int nvmlDeviceGetName(intptr_t gpu, char *text, unsigned room) { snprintf(text, room, "Stand-in"); return 0; }
int nvmlDeviceGetCudaComputeCapability(intptr_t gpu, int *major, int *minor) { *major = 9; *minor = 0; return 0; }
int nvmlDeviceGetUUID(intptr_t gpu, char *text, unsigned room) {
    snprintf(text, room, "GPU-a%d000000-0000-0000-0000-000000000000", (int)gpu);
    return 0;
}

static int visible[GPUS], count;

int cuInit(unsigned flags) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    int by_pci = order && !strcmp(order, "PCI_BUS_ID");
    char *list = strdup(getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3,4,5,6,7");
    for (char *entry = strtok(list, ","); entry && atoi(entry) < GPUS; entry = strtok(NULL, ","))
        visible[count++] = *entry == 'G' ? entry[5] - '0' : by_pci ? atoi(entry) : GPUS - 1 - atoi(entry);

    // Records the first argument of each process that starts CUDA.
    char arguments[4096] = {0};
    fread(arguments, 1, sizeof arguments - 2, fopen("/proc/self/cmdline", "r"));
    FILE *starts = fopen("cuda-starts", "a");
    fprintf(starts, "%s\n", arguments + strlen(arguments) + 1);
    return fclose(starts);
}

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *answer) { *answer = count; return 0; }
int cuDeviceGet(int *gpu, int ordinal) { *gpu = visible[ordinal]; return 0; }
int cuDeviceGetName(char *text, int room, int gpu) { snprintf(text, room, "Stand-in"); return 0; }
int cuDeviceGetUuid_v2(unsigned char *uuid, int gpu) { memset(uuid, 0, 16); uuid[0] = 0xa0 + gpu; return 0; }

int cuDeviceGetAttribute(int *value, int which, int gpu) {
    enum { SM_COUNT = 16, MAJOR = 75, MPS_ENABLED = 133 };
    char socket[4096];
    snprintf(socket, sizeof socket, "%s/control", getenv("CUDA_MPS_PIPE_DIRECTORY") ?: "");
    int attached = !access(socket, F_OK) && !getenv("STAND_IN_IGNORES_MPS");
    *value = which == SM_COUNT ? 64 : which == MAJOR ? 9 : which == MPS_ENABLED && attached;
    return 0;
}

int cuStreamSynchronize(void *stream) { return usleep(5000); }

// It has no green contexts, as a driver before CUDA 12.4 has none.
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuGetErrorName) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuStreamCreate) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleGetFunction) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuMemAlloc_v2) SUCCEEDS(cuMemFree_v2)
