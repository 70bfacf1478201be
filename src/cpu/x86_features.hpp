// What each instruction set needs. cmake/isa.cmake has the matching flags.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace cubemm::cpu {

#if defined(__x86_64__)

inline bool has_avx2() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid(1, &eax, &ebx, &ecx, &edx);
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && (ecx & bit_F16C) != 0;
}

inline bool has_avx_vnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return has_avx2() && (eax & bit_AVXVNNI) != 0;
}

inline bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

inline bool has_avx512_vnni() { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

inline bool has_avx512_bf16() {
  return has_avx512_vnni() && __builtin_cpu_supports("avx512bf16") &&
         __builtin_cpu_supports("avx512vbmi");
}

/// On Intel cores vdpbf16ps multiplies at half the rate of fp32 instructions.
inline bool has_slow_bf16_dot() { return __builtin_cpu_is("intel"); }

#else

inline bool has_slow_bf16_dot() { return false; }

#endif

}  // namespace cubemm::cpu
