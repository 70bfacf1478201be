// What a program needs to embed the library: its own threads and memory, and plans made once.
#include <atomic>
#include <sstream>

#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

struct CountingMemory : std::pmr::memory_resource {
  void* do_allocate(size_t bytes, size_t alignment) override {
    if (is_full) throw std::bad_alloc();
    in_use += static_cast<int64_t>(bytes);
    total += static_cast<int64_t>(bytes);
    return std::pmr::new_delete_resource()->allocate(bytes, alignment);
  }
  void do_deallocate(void* memory, size_t bytes, size_t alignment) override {
    in_use -= static_cast<int64_t>(bytes);
    std::pmr::new_delete_resource()->deallocate(memory, bytes, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  bool is_full = false;
  std::atomic<int64_t> in_use = 0;
  std::atomic<int64_t> total = 0;
};

struct CountingExecutor : Executor {
  int concurrency() const override { return 5; }
  void run(int count, const std::function<void(int)>& task) override {
    most = std::max(most, count);
    for (int index = 0; index < count; ++index) task(index);
  }
  int most = 0;
};

std::string text_of(const LinearPlan& plan) {
  std::ostringstream text;
  text << plan;
  return text.str();
}

TEST(Context, EveryOperationUsesItsExecutorAndLeavesTheDefaultAlone) {
  ExactProblem p(512, 512, 512);
  const ConstView dense = view(p.dense_w.data(), p.n, p.k);
  const PackedWeights packed = pack(dense);
  const View spare = view(p.x.data(), p.m, p.k);
  const MoE layer(p.w, dense.slice(0, 0, p.k, p.n / 2));
  const std::vector<int64_t> ids(p.m);
  const std::vector<int64_t> ends{p.k};
  const std::function<void(const Context&)> operations[]{
      [&](auto& context) { linear(p.x_view(), p.w, p.y_view(), {}, context); },
      [&](auto& context) { matmul(p.x_view(), dense, p.y_view(), {}, context); },
      [&](auto& context) { grouped_matmul(p.x_view(), dense, ends, p.y_view(), {}, context); },
      [&](auto& context) {
        layer(p.x_view(), ids, dense.slice(0, 0, p.m, 1), p.y_view(), context);
      },
      [&](auto& context) { quantize(dense, DType::kE4M3, ScaleRounding::kFloor, context); },
      [&](auto& context) { dequantize(Operand(p.w).slice_rows(0, p.m), spare, context); },
      [&](auto& context) { pack(dense, context); },
      [&](auto& context) { unpack(Operand(packed).slice_rows(0, p.m), spare, {}, context); }};
  CountingExecutor by_default;
  set_executor(&by_default);
  for (const auto& operation : operations) {
    CountingExecutor own;
    operation({.executor = &own, .threads = 3});
    EXPECT_EQ(own.most, 3) << &operation - operations;
  }
  set_executor(nullptr);
  EXPECT_EQ(by_default.most, 0);
}

TEST(Context, CapsTheInstructionSetForOneCall) {
  ExactProblem p(2, 64, 64);
  const std::array ends{p.m};
  const std::string_view by_default = cpu::current_isa();
  const LinearPlan plan(p.x_view(), p.w, ends, p.y_view(), {}, {.max_isa = "portable"});
  EXPECT_NE(text_of(plan).find("portable_fp32"), std::string::npos) << plan;
  EXPECT_EQ(cpu::current_isa(), by_default);
  EXPECT_THROW(linear(p.x_view(), p.w, p.y_view(), {}, {.max_isa = "z80"}), ValueError);
  EXPECT_THROW(linear(p.x_view(), p.w, p.y_view(), {}, {.threads = -1}), ValueError);
}

TEST(Context, TheWorkspaceComesFromItsMemoryAndGoesBack) {
  ExactProblem p(100, 300, 700);
  CountingMemory memory;
  const LinearPlan plan(p.x_view(), p.w, std::array{p.m}, p.y_view(), {.bias = p.bias_view()},
                        {.threads = 3, .memory = &memory});
  EXPECT_EQ(memory.total, 0);
  plan.run();
  EXPECT_EQ(p.y, p.expected());
  EXPECT_GT(memory.total, 0);
  EXPECT_LE(memory.total, plan.workspace_bytes());
  EXPECT_EQ(memory.in_use, 0);
  memory.is_full = true;
  EXPECT_THROW(plan.run(), std::bad_alloc);
}

TEST(LinearPlan, RunsAgainOnNewValuesEvenInPlace) {
  std::vector<float> x{1, 2, 3, 4};
  std::vector<float> w{0, 1, 1, 0};
  const View rows = view(x.data(), 2, 2);
  const LinearPlan plan(rows, view(w.data(), 2, 2), std::array<int64_t, 1>{2}, rows,
                        {.epilogue = {.beta = 10}, .gather = std::array<int64_t, 2>{1, 0}});
  plan.run();
  EXPECT_EQ(x, (std::vector<float>{14, 23, 32, 41}));
  w = {1, 0, 0, 1};
  plan.run();
  EXPECT_EQ(x, (std::vector<float>{172, 271, 334, 433}));
}

TEST(LinearPlan, KeepsATemporarysWeights) {
  ExactProblem p(3, 70, 64);
  const LinearPlan plan(p.x_view(), pack(p.w), std::array{p.m}, p.y_view(),
                        {.bias = p.bias_view()});
  const PackedWeights would_reuse_freed_memory = pack(Matrix::random(DType::kE2M1, p.n, p.k));
  plan.run();
  EXPECT_EQ(p.y, p.expected());
}

TEST(CallersMemory, HoldsPackedWeightsAtAnyAddress) {
  const Matrix x = Matrix::random(DType::kFloat32, 14, 96);
  for (const DType type : weight_types()) {
    const Matrix w = Matrix::random(type, 83, 96);
    std::vector<uint8_t> memory(packed_bytes(type, 1, 83, 96) + 1);
    pack(w, std::span(memory).subspan(1));
    const std::vector moved(memory.begin() + 1, memory.end());
    for (const auto bytes : {std::span(std::as_const(memory)).subspan(1), std::span(moved)}) {
      const Operand packed = packed_view(bytes, type, 1, 83, 96);
      for_each_isa([&] {
        const Matrix y(DType::kFloat32, 14, 83);
        linear(x, packed, y.view());
        EXPECT_TRUE(Expected(x, w).matches(y.view())) << name_of(type);
      });
      const Matrix restored(type, 83, 96);
      unpack(packed, restored.view(), restored.scales());
      EXPECT_TRUE(restored == w) << name_of(type);
    }
  }
}

TEST(CallersMemory, MustBeLargeEnoughAndApartFromTheWeights) {
  const int64_t bytes = packed_bytes(DType::kFloat32, 1, 2, 2);
  std::vector<uint8_t> memory(bytes, 7);
  const std::array<float, 4> w{};
  EXPECT_THROW(pack(view(w.data(), 2, 2), std::span(memory).first(bytes - 1)), ValueError);
  EXPECT_THROW(pack(view(memory.data(), DType::kFloat32, 1, 2, 2), memory), ValueError);
  EXPECT_THROW(packed_bytes(DType::kQ8_0, 1, 2, 33), ValueError);
  EXPECT_THROW(packed_bytes(DType::kInt32, 1, 2, 32), TypeError);
  EXPECT_EQ(memory, std::vector<uint8_t>(bytes, 7));
}

TEST(CallersMemory, MayBeTheOutputOfItsOwnProduct) {
  ExactProblem p(40, 64, 512);
  const ConstView dense = view(p.dense_w.data(), p.n, p.k);
  for (const Operand& w : {Operand(p.w), Operand(dense)}) {
    std::vector<uint8_t> memory(packed_bytes(w.type(), 1, p.n, p.k));
    const View y = view(memory.data(), DType::kFloat32, 1, p.m, p.n);
    linear(p.x_view(), pack(w, memory), y, {.bias = p.bias_view()},
           {.threads = 1, .caches = {1, 1}});
    EXPECT_TRUE(Expected(p.x_view(), w, p.bias_view()).matches(y));
  }
}

}  // namespace
}  // namespace cubemm::test
