#include "platform.h"

#include <cstdint>
#include <new>

#if defined(_WIN32)
#include <windows.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#endif

#if defined(__linux__)
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

namespace elmo_fast::cpu {

#if defined(_WIN32)
// These are small pages: large ones need a privilege that users do not have.
char* allocate_pages(size_t size) {
  void* start = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!start) throw std::bad_alloc();
  return static_cast<char*>(start);
}

void release_pages(char* start, size_t) { VirtualFree(start, 0, MEM_RELEASE); }

void call_in_forked_child(void (*)()) {}
#else
char* allocate_pages(size_t size) {
  void* mapped =
      mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* start = static_cast<char*>(mapped) + before;
  if (before) munmap(mapped, before);
  munmap(start + size, kHugePage - before);
#if defined(MADV_HUGEPAGE)
  madvise(start, size, MADV_HUGEPAGE);
#endif
  return start;
}

void release_pages(char* start, size_t size) { munmap(start, size); }

void call_in_forked_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }
#endif

int current_core() {
#if defined(__linux__)
  return sched_getcpu();
#elif defined(_WIN32)
  PROCESSOR_NUMBER core;
  GetCurrentProcessorNumberEx(&core);
  return core.Group << 8 | core.Number;
#else
  return -1;
#endif
}

bool ask_to_use_amx() {
#if defined(__x86_64__) && defined(__linux__)
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, which older headers lack.
  return syscall(SYS_arch_prctl, 0x1023L, 18L) == 0;
#else
  return false;
#endif
}

ArmFeatures arm_features() {
#if defined(__aarch64__) && defined(__APPLE__)
  const auto has = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  return {has("hw.optional.arm.FEAT_DotProd"), has("hw.optional.arm.FEAT_I8MM"),
          has("hw.optional.arm.FEAT_BF16")};
#elif defined(__aarch64__) && defined(__linux__)
  // HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older headers lack.
  const unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return {(first >> 20 & 1) != 0, (second >> 13 & 1) != 0, (second >> 14 & 1) != 0};
#else
  return {};
#endif
}

}  // namespace elmo_fast::cpu
