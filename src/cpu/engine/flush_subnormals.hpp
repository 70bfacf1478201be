#pragma once

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

namespace cubemm::cpu {

/// While it lives, x86 treats subnormal results as zero, and optionally subnormal inputs too. Intel
/// cores would otherwise handle each one in microcode, over a hundred times more slowly. Arm cores
/// take them at full speed.
class FlushSubnormals {
 public:
#if defined(__x86_64__)
  explicit FlushSubnormals(bool inputs_too) {
    _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | (inputs_too ? _MM_DENORMALS_ZERO_ON : 0));
  }
  ~FlushSubnormals() { _mm_setcsr(saved_); }
#else
  explicit FlushSubnormals(bool /*inputs_too*/) {}
#endif
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

#if defined(__x86_64__)
 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace cubemm::cpu
