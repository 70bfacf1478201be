#include "cpu/kernels/make_kernel.hpp"

namespace cubemm::cpu {

extern constinit const Kernel kVnniDenseInt8 = make_kernel<QuadDot>("avx512_vnni_dense_int8");
extern constinit const Kernel kVnniInt8 = make_kernel<Int8Dot>("avx512_vnni_int8");

}  // namespace cubemm::cpu
