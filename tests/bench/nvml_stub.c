// NVML's library, and the three calls of CUDA's that find a GPU on the bus, for the real nvidia-ml-py to run on.
// There are two GPUs, of 100 and 300 W. CUDA sees only the second, as its GPU 0. -DCUDA=14 picks the driver's age.

#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE };
enum { CLOCK_SM = 1, CLOCK_MEM, CUDA_INVALID_DEVICE = 101, CELSIUS = 71 };

typedef struct { const char *bus_id; unsigned watts; } Gpu;
typedef struct { unsigned version, sensor; int celsius; } Temperature;
typedef struct { uint64_t total, free, used; } Memory;

static Gpu gpus[] = {{"0000:01:00.0", 100}, {"0000:41:00.0", 300}};

// Tests read and write this through NvmlState in machines.py.
struct {
    double now_s, reset_s;
    uint64_t throttle_reasons, used_bytes;
    int users, processes, init_status;
    const char *unsupported;  // such as "PowerUsage Name"
    const char *name;
} state = {.reset_s = -1000, .used_bytes = 1 << 30, .processes = 1, .unsupported = ""};

static int refusal(const char *function) {
    if (!state.users) return UNINITIALIZED;
    return strstr(state.unsupported, function + strlen("nvmlDeviceGet")) ? NOT_SUPPORTED : SUCCESS;
}

#define ANSWER(work) { int status = refusal(__func__); if (!status) { work; } return status; }

int cuInit(unsigned flags) { return SUCCESS; }
int cuDeviceGet(int *device, int index) { *device = 1; return index ? CUDA_INVALID_DEVICE : SUCCESS; }
int cuDeviceGetPCIBusId(char *text, int size, int device) { snprintf(text, size, "%s", gpus[device].bus_id); return SUCCESS; }

int nvmlInitWithFlags(unsigned flags) { state.users += !state.init_status; return state.init_status; }
int nvmlShutdown(void) { return state.users ? (state.users--, SUCCESS) : UNINITIALIZED; }
const char *nvmlErrorString(int status) { return "an error of the stub's"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) ANSWER(snprintf(text, size, "580.65"))

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, Gpu **gpu) {
    for (*gpu = gpus; *gpu < gpus + 2; ++*gpu)
        if (!strcmp(bus_id, (*gpu)->bus_id)) return refusal(__func__);
    return NOT_FOUND;
}

int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size)
    ANSWER(state.name ? snprintf(text, size, "%s", state.name) : snprintf(text, size, "GPU of %u W", gpu->watts))
int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, uint64_t *mj) ANSWER(*mj = (state.now_s - state.reset_s) * gpu->watts * 1000 + 0.5)
int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *mw) ANSWER(*mw = gpu->watts * 1000)
int nvmlDeviceGetEnforcedPowerLimit(Gpu *gpu, unsigned *mw) ANSWER(*mw = 350000)
int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned kind, unsigned *mhz) ANSWER(*mhz = kind == CLOCK_SM ? 1800 : kind == CLOCK_MEM ? 9500 : 0)
int nvmlDeviceGetMemoryInfo(Gpu *gpu, Memory *memory) ANSWER(memory->used = state.used_bytes)

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *count, void *processes) {
    int fits = *count >= state.processes;
    *count = state.processes;
    return fits ? refusal(__func__) : INSUFFICIENT_SIZE;
}

#if CUDA > 12
int nvmlDeviceGetTemperatureV(Gpu *gpu, Temperature *asked) ANSWER(asked->celsius = asked->sensor ? 0 : CELSIUS)
int nvmlDeviceGetCurrentClocksEventReasons(Gpu *gpu, uint64_t *reasons) ANSWER(*reasons = state.throttle_reasons)
#endif

#if CUDA < 14
int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *celsius) ANSWER(*celsius = sensor ? 0 : CELSIUS)
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, uint64_t *reasons) ANSWER(*reasons = state.throttle_reasons)
#endif
