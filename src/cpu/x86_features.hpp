// What each instruction set needs. cmake/isa.cmake has the matching flags.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>

#endif

namespace cubemm::cpu {

#if defined(__x86_64__)

/// The CPUID words that we need. GCC's __builtin_cpu_supports reports no feature at all for vendors
/// that it does not know, such as Hygon.
struct X86Features {
  X86Features() {
    unsigned unused = 0;
    __get_cpuid(0, &unused, &vendor, &unused, &unused);
    __get_cpuid(1, &unused, &unused, &leaf1_ecx, &unused);
    __get_cpuid_count(7, 0, &unused, &leaf7_ebx, &leaf7_ecx, &unused);
    __get_cpuid_count(7, 1, &leaf7_1_eax, &unused, &unused, &unused);
    if ((leaf1_ecx & bit_OSXSAVE) != 0)
      asm volatile("xgetbv" : "=a"(saved_state), "=d"(unused) : "c"(0));
  }

  unsigned vendor = 0;
  unsigned leaf1_ecx = 0;
  unsigned leaf7_ebx = 0;
  unsigned leaf7_ecx = 0;
  unsigned leaf7_1_eax = 0;
  unsigned saved_state = 0;  // the registers that the operating system preserves
};

inline const X86Features& x86() {
  static const X86Features features;
  return features;
}

constexpr bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

inline bool has_avx2() {
  constexpr unsigned kYmmState = 0x06;
  return has_all(x86().saved_state, kYmmState) &&
         has_all(x86().leaf1_ecx, bit_AVX | bit_FMA | bit_F16C) &&
         has_all(x86().leaf7_ebx, bit_AVX2);
}

inline bool has_avx_vnni() { return has_avx2() && has_all(x86().leaf7_1_eax, bit_AVXVNNI); }

inline bool has_avx512() {
  constexpr unsigned kZmmState = 0xe0;
  return has_avx2() && has_all(x86().saved_state, kZmmState) &&
         has_all(x86().leaf7_ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
}

inline bool has_avx512_vnni() { return has_avx512() && has_all(x86().leaf7_ecx, bit_AVX512VNNI); }

inline bool has_avx512_vbmi() {
  return has_avx512_vnni() && has_all(x86().leaf7_ecx, bit_AVX512VBMI);
}

inline bool has_avx512_bf16() {
  return has_avx512_vbmi() && has_all(x86().leaf7_1_eax, bit_AVX512BF16);
}

/// On Intel cores vdpbf16ps multiplies at half the rate of fp32 instructions.
inline bool has_slow_bf16_dot() { return x86().vendor == signature_INTEL_ebx; }

#else

inline bool has_slow_bf16_dot() { return false; }

#endif

}  // namespace cubemm::cpu
