// Stands in for the amdgpu kernel driver and libdrm. ROCr's thunk is linked statically, so this is preloaded
// and takes the place of the libc calls that would reach the driver. EMULATOR_FOLDER is what machine.py made.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/types.h>
#include <linux/kfd_ioctl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define LDS_APERTURE (1ULL << 48) // memory.py has these too
#define SCRATCH_APERTURE (2ULL << 48)
#define PAGE 4096ULL

static int kfd = -1, render_node = -1;

static void give_up(const char *what) {
  fprintf(stderr, "emulator: %s: %s\n", what, strerror(errno));
  abort();
}

// Files

static const char *redirected(const char *path, char *buffer) {
  static const char topology[] = "/sys/devices/virtual/kfd/kfd/topology";
  if (strncmp(path, topology, strlen(topology)) != 0)
    return path;
  snprintf(buffer, PATH_MAX, "%s/topology%s", getenv("EMULATOR_FOLDER"), path + strlen(topology));
  return buffer;
}

FILE *fopen(const char *path, const char *mode) {
  char buffer[PATH_MAX];
  return REAL(fopen)(redirected(path, buffer), mode);
}

void *opendir(const char *path) {
  char buffer[PATH_MAX];
  return REAL(opendir)(redirected(path, buffer));
}

// Sparse and huge, so that every allocation gets an offset of its own and the runtime's mmap calls work.
static int new_device_file(void) {
  int file = memfd_create("emulated-gpu", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, 1LL << 40) != 0)
    give_up("cannot create a device file");
  return file;
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  if (strcmp(path, "/dev/kfd") == 0)
    return kfd = new_device_file();
  if (strstr(path, "/dev/dri/renderD") != path)
    return REAL(open)(path, flags, mode);
  if (render_node < 0)
    render_node = new_device_file();
  return dup(render_node); // the thunk closes this one, and asks libdrm for another
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  if (file >= 0 && file == render_node)
    protection |= PROT_READ | PROT_WRITE; // the GPU reaches its memory through our address space
  return REAL(mmap)(address, size, protection, flags, file, offset);
}

// The GPU's process

static int to_gpu = -1, from_gpu = -1;

// It gets a pipe each way, and our memory as its descriptor 3.
static void start_gpu(void) {
  int requests[2], replies[2], memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  if (memory < 0 || pipe2(requests, O_CLOEXEC) != 0 || pipe2(replies, O_CLOEXEC) != 0)
    give_up("cannot connect the GPU");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, requests[0], 0);
  posix_spawn_file_actions_adddup2(&actions, replies[1], 1);
  posix_spawn_file_actions_adddup2(&actions, memory, 3);
  char program[PATH_MAX], *arguments[] = {program, NULL}, *no_variables[] = {NULL};
  snprintf(program, sizeof program, "%s/gpu", getenv("EMULATOR_FOLDER"));
  pid_t gpu;
  if ((errno = posix_spawn(&gpu, program, &actions, NULL, arguments, no_variables)) != 0)
    give_up("cannot start the GPU");
  posix_spawn_file_actions_destroy(&actions);
  close(requests[0]);
  close(replies[1]);
  close(memory);
  to_gpu = requests[1];
  from_gpu = replies[0];
}

// A ring of 0 removes the queue. The reply means that the GPU no longer reads it.
static void announce_queue(uint64_t queue, uint64_t ring, uint64_t ring_size, uint64_t read_index) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
  uint64_t message[] = {queue, ring, ring_size, read_index};
  char reply;
  pthread_mutex_lock(&one_at_a_time);
  if (to_gpu < 0)
    start_gpu();
  if (write(to_gpu, message, sizeof message) != sizeof message || read(from_gpu, &reply, 1) != 1)
    give_up("the GPU does not answer");
  pthread_mutex_unlock(&one_at_a_time);
}

// The driver's calls

static void get_version(struct kfd_ioctl_get_version_args *call) {
  call->major_version = 1;
  call->minor_version = 11;
}

static void get_apertures(struct kfd_ioctl_get_process_apertures_new_args *call) {
  *(struct kfd_process_device_apertures *)call->kfd_process_device_apertures_ptr =
      (struct kfd_process_device_apertures){.lds_base = LDS_APERTURE,
                                            .lds_limit = LDS_APERTURE | UINT32_MAX,
                                            .scratch_base = SCRATCH_APERTURE,
                                            .scratch_limit = SCRATCH_APERTURE | UINT32_MAX,
                                            .gpuvm_base = 1 << 24,
                                            .gpuvm_limit = (1ULL << 47) - 1,
                                            .gpu_id = 1};
  call->num_of_nodes = 1;
}

static void allocate(struct kfd_ioctl_alloc_memory_of_gpu_args *call) {
  static _Atomic uint64_t next_offset = 1 << 24;
  call->handle = atomic_fetch_add(&next_offset, (call->size + PAGE - 1) / PAGE * PAGE);
  if (!(call->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR))
    call->mmap_offset = call->handle;
  if (call->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && call->va_addr)
    mmap((void *)call->va_addr, call->size, PROT_NONE, MAP_SHARED | MAP_FIXED, render_node, call->handle);
}

static void map_to_gpu(struct kfd_ioctl_map_memory_to_gpu_args *call) { call->n_success = call->n_devices; }

static void set_xnack(struct kfd_ioctl_set_xnack_mode_args *call) {
  if (call->xnack_enabled < 0) // only a question
    call->xnack_enabled = 0;
}

static void get_free_memory(struct kfd_ioctl_get_available_memory_args *call) { call->available = 1ULL << 32; }

static void get_clocks(struct kfd_ioctl_get_clock_counters_args *call) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  call->system_clock_freq = 1000000000;
  call->system_clock_counter = now.tv_sec * call->system_clock_freq + now.tv_nsec;
  call->gpu_clock_counter = call->cpu_clock_counter = call->system_clock_counter;
}

static void create_event(struct kfd_ioctl_create_event_args *call) {
  static _Atomic uint32_t next_event = 1;
  call->event_id = call->event_slot_index = next_event++ % KFD_SIGNAL_EVENT_LIMIT;
}

// The caller looks at its signal again after a timeout, so events need never fire.
static void wait_for_events(struct kfd_ioctl_wait_events_args *call) {
  usleep(500);
  call->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
}

static void create_queue(struct kfd_ioctl_create_queue_args *call) {
  static _Atomic uint32_t next_queue;
  call->queue_id = next_queue++;
  call->doorbell_offset = 8 * call->queue_id;
  announce_queue(call->queue_id, call->ring_base_address, call->ring_size, call->read_pointer_address);
}

static void destroy_queue(struct kfd_ioctl_destroy_queue_args *call) { announce_queue(call->queue_id, 0, 0, 0); }

int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *call = va_arg(rest, void *);
  va_end(rest);
  if (file < 0 || file != kfd)
    return REAL(ioctl)(file, request, call);
  switch (_IOC_NR(request)) {
  case _IOC_NR(AMDKFD_IOC_GET_VERSION): get_version(call); break;
  case _IOC_NR(AMDKFD_IOC_GET_PROCESS_APERTURES_NEW): get_apertures(call); break;
  case _IOC_NR(AMDKFD_IOC_ALLOC_MEMORY_OF_GPU): allocate(call); break;
  case _IOC_NR(AMDKFD_IOC_MAP_MEMORY_TO_GPU): map_to_gpu(call); break;
  case _IOC_NR(AMDKFD_IOC_SET_XNACK_MODE): set_xnack(call); break;
  case _IOC_NR(AMDKFD_IOC_AVAILABLE_MEMORY): get_free_memory(call); break;
  case _IOC_NR(AMDKFD_IOC_GET_CLOCK_COUNTERS): get_clocks(call); break;
  case _IOC_NR(AMDKFD_IOC_CREATE_EVENT): create_event(call); break;
  case _IOC_NR(AMDKFD_IOC_WAIT_EVENTS): wait_for_events(call); break;
  case _IOC_NR(AMDKFD_IOC_CREATE_QUEUE): create_queue(call); break;
  case _IOC_NR(AMDKFD_IOC_DESTROY_QUEUE): destroy_queue(call); break;
  case _IOC_NR(AMDKFD_IOC_SVM): errno = EINVAL; return -1;
  default: break; // unmapping, freeing, policies and trap handlers need nothing done
  }
  return 0;
}

// Waiting

// HIP asks ROCr to spin while a kernel runs, which would take a processor away from the emulator. We ask it to sleep.
int64_t hsa_signal_wait_scacquire(uint64_t signal, int condition, int64_t value, uint64_t timeout, int wait_state) {
  enum { HSA_WAIT_STATE_BLOCKED = 0 };
  static __typeof__(&hsa_signal_wait_scacquire) _Atomic real;
  if (!real) // RTLD_NEXT would not find a runtime that came with a plugin.
    real = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD), "hsa_signal_wait_scacquire");
  return real(signal, condition, value, timeout, HSA_WAIT_STATE_BLOCKED);
}

// libdrm

int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, void **device) {
  *major = 3;
  *minor = 57;
  *device = &render_node;
  return 0;
}

int amdgpu_device_deinitialize(void *device) { return 0; }
int amdgpu_device_get_fd(void *device) { return render_node; }
const char *amdgpu_get_marketing_name(void *device) { return "Emulated GPU"; }
int drmOpenRender(int minor) { return open("/dev/dri/renderD128", O_RDWR); }

// The runtime wants only a clock frequency from this, and any that is not 0 will do.
int amdgpu_query_gpu_info(void *device, uint32_t *fields) {
  for (int field = 0; field < 32; field++)
    fields[field] = 100000;
  return 0;
}
