#include "cpu/kernels/make_kernel.hpp"

namespace cubemm::cpu {

extern constinit const Kernel kNeonDotDenseInt8 = make_kernel<QuadDot>("neon_dot_dense_int8");
extern constinit const Kernel kNeonDotInt8 = make_kernel<Int8Dot>("neon_dot_int8");

}  // namespace cubemm::cpu
