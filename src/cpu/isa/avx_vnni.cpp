#include "cpu/kernels/make_kernel.hpp"

namespace cubemm::cpu {

extern constinit const Kernel kAvxVnniDenseInt8 = make_kernel<QuadDot>("avx_vnni_dense_int8");
extern constinit const Kernel kAvxVnniInt8 = make_kernel<Int8Dot>("avx_vnni_int8");

}  // namespace cubemm::cpu
