// A block of one's own, with a missing event. Its results are right, since the model runs in order.
// On a chip they would sometimes be wrong, and the report says where.
#include <cubemm/ascend.hpp>

#include "host.hpp"

using namespace AscendC;
using namespace cubemm::cube;
using cubemm::DType, Te::MakeLayout, Te::MakeTensor;

constexpr int64_t m = 64, n = 64, k = 256, kStep = 64;

template <HardEvent kEvent>
void hand_over() {
  SetFlag<kEvent>(0);
  WaitFlag<kEvent>(0);
}

void block(const half* a, const half* b, float* c, bool is_fixed) {
  Core& core = current_core();
  const auto gmA = MakeTensor(a, MakeLayout(m, k));
  const auto gmB = MakeTensor(b, MakeLayout(k, n));
  const LocalMatrix l1A = l1_matrix(0, DType::kFloat16, m, kStep);
  const LocalMatrix l1B = l1_matrix(m * kStep * 2, DType::kFloat16, kStep, n);

  for (int64_t first = 0; first < k; first += kStep) {
    // The fix: MTE2 must not refill L1 until MTE1 has read the step before.
    if (is_fixed) hand_over<HardEvent::MTE1_MTE2>();
    core.copy_in(l1A, gmA.Slice({0, first}, {m, kStep}));
    core.copy_in(l1B, gmB.Slice({first, 0}, {kStep, n}));
    hand_over<HardEvent::MTE2_MTE1>();

    const MmadParams params{.m = m, .n = n, .k = kStep, .initC = first == 0};
    hand_over<HardEvent::M_MTE1>();
    core.load(left_matrix(core.chip(), 0, DType::kFloat16, params), l1A);
    core.load(right_matrix(0, DType::kFloat16, kStep, n), l1B);
    hand_over<HardEvent::MTE1_M>();
    core.mmad({DType::kFloat16, DType::kFloat16}, params);
  }
  hand_over<HardEvent::M_FIX>();
  core.copy_out(MakeTensor(c, MakeLayout(m, n)), accumulator_matrix(0, DType::kFloat32, m, n));
}

int main() {
  const std::vector a = small_values<half>(m * k, 1);
  const std::vector b = small_values<half>(k * n, 2);
  std::vector<float> expected;
  append_product(
      expected, m, n, k, [&](auto row, auto i) { return a[row * k + i]; },
      [&](auto i, auto col) { return b[i * n + col]; }, [](auto /*col*/) { return 0.0F; });

  for (const bool is_fixed : {false, true}) {
    std::vector<float> c(m * n);
    const Report report = launch(chip_named("910b2"), 1, {{"A", a}, {"B", b}, {"C", c}},
                                 [&] { block(a.data(), b.data(), c.data(), is_fixed); });
    std::cout << report;
    expect(c == expected, "the results are right");
    if (is_fixed) {
      expect(report.ok(), "with the event, nothing is found");
    } else {
      expect(!report.ok() && report.findings[0].fault == Fault::kRace, "the race is found");
    }
  }
}
