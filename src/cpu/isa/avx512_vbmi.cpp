#include "cpu/kernels/make_kernel.hpp"

namespace cubemm::cpu {

extern constinit const Kernel kVbmiInt8 = make_kernel<Int8Dot>("avx512_vbmi_int8");

}  // namespace cubemm::cpu
