// Seeded calls with some arguments spoilt. Each must be refused with its output untouched, or be
// right. Under the sanitizers, this also checks that refusing reads and overflows nothing.
#include <deque>

#include "cpu/engine/launch.hpp"
#include "cpu/plan/blocking.hpp"
#include "exact_problem.hpp"
#include "matrix.hpp"

namespace cubemm::test {
namespace {

constexpr int kTrials = 2000;

class Fuzz : public testing::Test {
 protected:
  /// Both outcomes must be common, or the trials would show little.
  void TearDown() override {
    cpu::set_max_isa("");
    EXPECT_GT(refused_, kTrials / 10);
    EXPECT_LT(refused_, kTrials * 9 / 10);
  }

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool rarely() { return below(40) == 0; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  DType any_type() { return static_cast<DType>(below(kDTypeCount)); }
  DType any_float() { return kFloats[below(kFloats.size())]; }
  DType any_weight() { return below(3) == 0 ? any_float() : kFormats[below(kFormats.size())]; }
  int64_t wild() {
    return one_of<int64_t>({-1, INT64_MIN, INT64_MAX, kMaxElements + 1, int64_t{1} << 62});
  }
  int64_t near(int64_t size) { return rarely() ? std::max<int64_t>(size + below(3) - 1, 0) : size; }
  int64_t spoilt(int64_t value) { return rarely() ? wild() : near(value); }

  struct Argument {
    operator Operand() const { return {elements, scales}; }
    View elements;
    View scales;
  };

  /// A stack whose memory always fits its shape, unless the shape is past the limits.
  Argument argument(DType type, int64_t groups, int64_t rows, int64_t cols) {
    type = rarely() ? any_type() : type;
    groups = near(groups);
    rows = near(rows);
    const Matrix& memory = memory_.emplace_back(Matrix::random(type, groups * rows, near(cols)));
    Argument made{memory.view(), memory.scales()};
    for (View* part : {&made.elements, &made.scales}) {
      *part = view(part->data, part->type, groups, rows, part->cols);
      if (below(80) == 0) part->data = nullptr;
      if (below(80) == 0) part->*one_of({&View::groups, &View::rows, &View::cols}) = wild();
    }
    return made;
  }

  /// Made last, so that `is_accepted` can tell whether it was written.
  View output(DType type, int64_t groups, int64_t rows, int64_t cols) {
    return argument(type, groups, rows, cols).elements;
  }

  std::vector<int64_t> ends(int64_t groups, int64_t extent) {
    std::vector<int64_t> made(near(groups));
    for (int64_t& end : made) end = below(extent + 1);
    std::ranges::sort(made);
    for (int64_t& end : made) end = spoilt(end);
    return made;
  }

  template <class Call>
  bool is_accepted(const Call& call) {
    const std::vector<std::string_view> isas = cpu::available_isas();
    cpu::set_max_isa(isas[below(std::ssize(isas))]);
    const View& out = memory_.back().view();
    const std::vector before(out.data, out.at(out.rows, 0));
    try {
      call();
      return true;
    } catch (const std::invalid_argument& error) {
      EXPECT_TRUE(std::ranges::equal(before, std::span(out.data, before.size()))) << error.what();
      EXPECT_NE(std::string_view(error.what()).find("; expected"), std::string::npos)
          << error.what();
      ++refused_;
      return false;
    }
  }

  template <class Trial>
  void repeat(const Trial& trial) {
    for (int index = 0; index < kTrials && !HasFailure(); ++index) {
      SCOPED_TRACE(index);
      memory_.clear();
      trial(below(8), below(20), below(70), below(4));
    }
  }

  std::deque<Matrix> memory_;

 private:
  std::mt19937 random_{1};
  int refused_ = 0;
};

TEST_F(Fuzz, GroupedLinear) {
  repeat([&](int64_t m, int64_t n, int64_t k, int64_t groups) {
    const Operand x = argument(any_weight(), 1, m, k);
    const Operand w = argument(any_weight(), groups, n, k);
    const ConstView bias = argument(any_float(), 1, groups, n).elements;
    const View y = output(any_float(), 1, m, n);
    const std::vector<int64_t> offs = ends(groups, m);
    const bool packs = below(2) == 0;
    if (!is_accepted([&] { grouped_linear(x, packs ? Operand(pack(w)) : w, offs, y, {bias}); })) {
      return;
    }
    for (int64_t group = 0, first = 0; group < w.groups() && !y.empty(); first = offs[group++]) {
      const int64_t rows = offs[group] - first;
      const Expected expected(x.slice_rows(first, rows), w.group(group), bias.slice_rows(group, 1));
      EXPECT_TRUE(expected.matches(y.slice_rows(first, rows)));
    }
  });
}

TEST_F(Fuzz, Matmul) {
  repeat([&](int64_t m, int64_t n, int64_t k, int64_t groups) {
    const bool is_integer = below(3) == 0;
    const auto operand = [&](int64_t rows, int64_t cols) {
      return argument(is_integer ? DType::kInt8 : any_float(), one_of<int64_t>({1, groups}), rows,
                      cols)
          .elements;
    };
    const View a = operand(m, k);
    const View b = operand(k, n);
    const View c = output(is_integer ? DType::kInt32 : any_float(), groups, m, n);
    const std::vector outer(below(3), BatchAxis{spoilt(1)});
    if (!is_accepted([&] { matmul(a, b, c, {.outer = outer}); })) return;
    for (int64_t group = 0; group < c.groups && !c.empty() && count_of(outer) > 0; ++group) {
      const Expected expected(a.group(group % a.groups), b.group(group % b.groups).transposed());
      EXPECT_TRUE(expected.matches(c.group(group)));
    }
  });
}

TEST_F(Fuzz, GroupedMatmul) {
  repeat([&](int64_t m, int64_t n, int64_t k, int64_t groups) {
    const View a = argument(any_float(), 1, m, k).elements;
    const View b = argument(any_float(), 1, k, n).elements;
    const View c = output(any_float(), groups, m, n);
    const std::vector<int64_t> offs = ends(groups, k);
    if (!is_accepted([&] { grouped_matmul(a, b, offs, c); })) return;
    for (int64_t group = 0, first = 0; group < c.groups && !c.empty(); first = offs[group++]) {
      const int64_t depth = offs[group] - first;
      const Expected expected(a.slice(0, first, a.rows, depth),
                              b.slice_rows(first, depth).transposed());
      EXPECT_TRUE(expected.matches(c.group(group)));
    }
  });
}

TEST_F(Fuzz, Moe) {
  repeat([&](int64_t tokens, int64_t inner, int64_t hidden, int64_t experts) {
    const Operand x = argument(any_weight(), 1, tokens, hidden);
    const Operand gate_up = argument(any_weight(), experts, 2 * inner, hidden);
    const Operand down = argument(any_weight(), experts, hidden, inner);
    const ConstView shares = argument(any_float(), 1, tokens, 2).elements;
    const View y = output(DType::kFloat32, 1, tokens, hidden);
    std::vector<int64_t> ids(near(2 * tokens));
    for (int64_t& id : ids) id = spoilt(below(experts + 1));
    const MoeOptions options{one_of({Gating::kSwiGlu, Gating::kGptOss})};
    if (!is_accepted([&] { MoE(gate_up, down, options)(x, ids, shares, y); }) || y.empty()) return;
    const Matrix last(y.type, 1, y.cols);
    MoE(gate_up, down, options)(x.slice_rows(y.rows - 1, 1), std::span(ids).last(shares.cols),
                                shares.slice_rows(y.rows - 1, 1), last.view());
    EXPECT_EQ(values_of(last), values_of(y.slice_rows(y.rows - 1, 1)));
  });
}

TEST_F(Fuzz, Quantize) {
  repeat([&](int64_t rows, int64_t /*n*/, int64_t k, int64_t groups) {
    const ConstView x = argument(any_float(), groups, rows, k).elements;
    const Argument q = argument(kFormats[below(kFormats.size())], groups, rows, k);
    if (!is_accepted([&] { quantize(x, q.elements, q.scales); }) || x.empty()) return;
    const int64_t last = x.groups - 1;
    EXPECT_EQ(values_of(Operand(q).group(last)),
              values_of(quantize(x.group(last), q.elements.type)));
  });
}

/// The planner's tile shapes only change speed, so any other one must be right too.
TEST(FuzzPlans, TileShapes) {
  std::mt19937 random(1);
  const auto from_1_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
  const std::vector<DType> types = weight_types();
  const std::vector<std::string_view> isas = cpu::available_isas();
  for (int trial = 0; trial < kTrials / 2 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const bool is_integer = random() % 8 == 0;
    const DType w_type = is_integer ? DType::kInt8 : types[random() % types.size()];
    const DType x_type = is_integer          ? DType::kInt8
                         : random() % 2 == 0 ? kFloats.at(random() % kFloats.size())
                                             : kFormats.at(random() % kFormats.size());
    const int64_t k = depth_for(w_type, from_1_to(300));
    const Matrix x = Matrix::random(x_type, from_1_to(15), k);
    const Matrix w = Matrix::random(w_type, from_1_to(150), k);
    const Matrix y(is_integer ? DType::kInt32 : DType::kFloat32, x.view().rows, w.view().rows);
    const Product product{x, random() % 2 == 0 ? Operand(w) : Operand(pack(w)), {}, y.view()};
    // This gives memory of exactly the planned size, which a sanitizer guards.
    const cpu::Machine machine(
        {.max_isa = isas[random() % isas.size()], .memory = std::pmr::new_delete_resource()});
    const cpu::TileShape tile{from_1_to(20), from_1_to(160), 64 * from_1_to(5),
                              static_cast<FullLoad>(random() % 3)};
    const cpu::ProductPlan plan =
        cpu::plan_blocks(product, cpu::choose_kernel(*machine.isa, x_type, w_type, {}),
                         cpu::SumOrder::kSequential, tile, machine.budget);
    cpu::launch({&product, 1}, {{plan}, 1, plan.workspace.bytes}, machine);
    EXPECT_TRUE(Expected(x, w).matches(y.view())) << plan;
  }
}

}  // namespace
}  // namespace cubemm::test
