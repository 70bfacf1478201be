// The calls of the TileMmad document: plain, with a bias, and accumulating under a unit flag.
#include "catlass/gemm/tile/tile_mmad.hpp"

#include "host.hpp"

using namespace Catlass::Gemm;
using AscendC::HardEvent, AscendC::SetFlag, AscendC::WaitFlag;
using AscendC::Te::MakeLayout, AscendC::Te::MakeTensor;
using cubemm::DType, cubemm::cube::Memory;

using AType = Gemm::GemmType<half, layout::zZ>;
using BType = Gemm::GemmType<half, layout::nZ>;
using BiasType = Gemm::GemmType<float, layout::VectorLayout>;

constexpr int64_t m = 64, n = 64, k = 32;

/// Writes three results, one below the other.
__aicore__ void kernel(const half* a, const half* b, const float* bias, float* c) {
  AscendC::LocalTensor<half> l0ATensor(Memory::kL0A, 0);
  AscendC::LocalTensor<half> l0BTensor(Memory::kL0B, 0);
  AscendC::LocalTensor<float> l0CTensor(Memory::kL0C, 0);
  AscendC::LocalTensor<float> l0BiasTensor(Memory::kBias, 0);
  Tile::TileMmad<Arch::AtlasA2, AType, BType, void> mmadOp;
  Tile::TileMmad<Arch::AtlasA2, AType, BType, BiasType> biasOp;

  // What the document leaves out: GM -> L1 -> L0.
  cubemm::cube::Core& core = cubemm::cube::current_core();
  const auto l1A = cubemm::cube::l1_matrix(0, DType::kFloat16, m, k);
  const auto l1B = cubemm::cube::l1_matrix(4096, DType::kFloat16, k, n);
  const auto l1Bias = cubemm::cube::local_vector(Memory::kL1, 8192, DType::kFloat32, n);
  core.copy_in(l1A, MakeTensor(a, MakeLayout(m, k)));
  core.copy_in(l1B, MakeTensor(b, MakeLayout(k, n)));
  core.copy_in(l1Bias, MakeTensor(bias, MakeLayout(1, n)));
  SetFlag<HardEvent::MTE2_MTE1>(0);
  WaitFlag<HardEvent::MTE2_MTE1>(0);
  core.load(mmadOp.left(l0ATensor, m, k), l1A);
  core.load(mmadOp.right(l0BTensor, k, n), l1B);
  core.load(cubemm::cube::local_vector(Memory::kBias, 0, DType::kFloat32, n), l1Bias);
  SetFlag<HardEvent::MTE1_M>(0);
  WaitFlag<HardEvent::MTE1_M>(0);

  const auto result = [&](int index) { return MakeTensor(c + index * m * n, MakeLayout(m, n)); };
  const auto copy_out_between_events = [&](int index) {
    SetFlag<HardEvent::M_FIX>(0);
    WaitFlag<HardEvent::M_FIX>(0);
    core.copy_out(result(index), mmadOp.sums(l0CTensor, m, n));
    SetFlag<HardEvent::FIX_M>(0);
    WaitFlag<HardEvent::FIX_M>(0);
  };

  mmadOp(l0CTensor, l0ATensor, l0BTensor, 64, 64, 32);
  copy_out_between_events(0);

  biasOp(l0CTensor, l0ATensor, l0BTensor, l0BiasTensor, 64, 64, 32);
  copy_out_between_events(1);

  bool initC = true;
  uint8_t unitFlag = 1;
  mmadOp(l0CTensor, l0ATensor, l0BTensor, 64, 64, 32, initC, unitFlag);
  initC = false;
  mmadOp(l0CTensor, l0ATensor, l0BTensor, 64, 64, 32, initC, unitFlag);
  core.copy_out(result(2), mmadOp.sums(l0CTensor, m, n), {.unitFlag = unitFlag});
}

int main() {
  const std::vector a = small_values<half>(m * k, 1);
  const std::vector b = small_values<half>(k * n, 2);
  const std::vector bias = small_values<float>(n, 3);
  const auto a_at = [&](int64_t row, int64_t i) { return a[row * k + i % k]; };
  const auto b_at = [&](int64_t i, int64_t col) { return b[i % k * n + col]; };
  const auto no_bias = [](int64_t /*col*/) { return 0.0F; };
  std::vector<float> expected;
  append_product(expected, m, n, k, a_at, b_at, no_bias);
  append_product(expected, m, n, k, a_at, b_at, [&](int64_t col) { return bias[col]; });
  append_product(expected, m, n, 2 * k, a_at, b_at, no_bias);

  std::vector<float> c(3 * m * n);
  const auto report = cubemm::cube::launch(
      cubemm::cube::chip_named("910b2"), 1, {{"A", a}, {"B", b}, {"bias", bias}, {"C", c}},
      [&] { kernel(a.data(), b.data(), bias.data(), c.data()); });
  std::cout << report;
  expect(report.ok() && c == expected, "the results are A B, bias + A B and 2 A B");
}
