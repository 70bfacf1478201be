// What each instruction set needs. cmake/isa.cmake has the matching flags.
#pragma once

#if defined(__aarch64__)

#include <asm/hwcap.h>
#include <sys/auxv.h>

namespace cubemm::cpu {

inline bool has_neon() { return (getauxval(AT_HWCAP) & HWCAP_ASIMD) != 0; }

inline bool has_neon_dot() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

inline bool has_neon_bf16() { return has_neon_dot() && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0; }

}  // namespace cubemm::cpu

#endif
