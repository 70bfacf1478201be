#include "cubemm/ascend/components/problem.hpp"

#include "cubemm/core/limits.hpp"
#include "ops/checks.hpp"

namespace cubemm {

namespace {

using Stack = ProblemTensors::Stack;

bool splits(const MatmulProblem& problem, GroupAxis axis) {
  return problem.groups && problem.groups->axis == axis;
}

Span span_of(const GroupList& groups, int64_t index) {
  const int64_t first = index == 0 ? 0 : groups.ends[index - 1];
  return {first, groups.ends[index] - first};
}

void check_problem_types(const MatmulProblem& problem) {
  check_operand_pair(problem.a, problem.b);
  for (const DType type : {problem.c, problem.bias.value_or(problem.c)}) {
    if (suits_sums_of(problem.a, type)) continue;
    fail<TypeError>("C or the bias is ", name_of(type), "; expected ",
                    problem.a == DType::kInt8 ? "int32" : "a float type", " for ",
                    name_of(problem.a), " operands");
  }
  if (!suits_sums_of(problem.a, problem.activation)) {
    fail<TypeError>("the operands are int8; expected float types for GELU and SiLU");
  }
  if (is_mx(problem.a) && problem.activation != Activation::kNone) {
    fail("the MX block has no fused operation; expected no activation with ", name_of(problem.a));
  }
}

Stack stack_of(GmAddress address, DType type, Pattern pattern, int64_t count, int64_t rows,
               int64_t cols) {
  return {{address, type, pattern.layout(type, rows, cols)}, count, pattern.size(type, rows, cols)};
}

/// [m, batch, k], or transposed [k, batch, m].
void move_batch_inside(Stack& a, const MatmulProblem& problem, int64_t inner_batch) {
  if (inner_batch != problem.batch || problem.a_pattern.storage != Storage::kStrided) {
    fail("innerBatch is ", inner_batch, "; expected 1, or the batch (", problem.batch,
         ") with an ND or DN A");
  }
  a.stride = problem.a_pattern.transposed ? problem.m : problem.k;
  a.first.layout =
      problem.a_pattern.layout(problem.a, problem.m, problem.k, inner_batch * a.stride);
}

void slice_rows(Stack& a, const MatmulProblem& problem, const BasicSchedulerParams& params) {
  if (problem.a_pattern.transposed || problem.a_pattern.storage != Storage::kStrided ||
      is_mx(problem.a)) {
    fail("sliceM is ", params.sliceM, "; expected 0, since only a dense ND A can be sliced");
  }
  a.first.layout = with_sliced_rows(a.first.layout, params.sliceM, params.srcNdStride);
  if (params.innerBatch > 1) return;
  a.stride = ceil_div(problem.m, params.sliceM) * a.first.layout.rows.run_stride;
  check_size("the source of a sliced A", a.count, 1, a.stride);
}

}  // namespace

GroupList GroupList::from_counts(std::span<const int64_t> counts, GroupAxis axis) {
  GroupList list{{}, axis};
  int64_t end = 0;
  for (const int64_t count : counts) {
    if (count < 0 || count > kMaxElements - end) {
      fail("group ", list.ends.size(), " has the count ", count, "; expected 0 to ",
           kMaxElements - end);
    }
    list.ends.push_back(end += count);
  }
  return list;
}

GemmShape MatmulProblem::shape_of(int64_t index) const {
  if (!groups) return {m, n, k};
  const int64_t length = span_of(*groups, index).length;
  return groups->axis == GroupAxis::kM ? GemmShape{length, n, k} : GemmShape{m, n, length};
}

GemmShape MatmulProblem::largest_shape() const {
  if (!groups) return {m, n, k};
  GemmShape largest{0, n, 0};
  for (int64_t index = 0; index < count(); ++index) {
    largest.m = std::max(largest.m, shape_of(index).m);
    largest.k = std::max(largest.k, shape_of(index).k);
  }
  return largest;
}

void check(const MatmulProblem& problem) {
  check_problem_types(problem);
  check_size("A", problem.batch, problem.m, problem.k);
  check_size("B", splits(problem, GroupAxis::kK) ? 1 : problem.count(), problem.k, problem.n);
  check_size("C", splits(problem, GroupAxis::kM) ? 1 : problem.count(), problem.m, problem.n);
  if (problem.k > kMaxK) fail("k is ", problem.k, "; expected at most ", kMaxK);
  if (problem.is_grouped() && problem.batch != 1) {
    fail("batch is ", problem.batch, "; expected 1 with groups or MX types");
  }
  if (!problem.groups) return;
  const bool is_m = problem.groups->axis == GroupAxis::kM;
  check_ends(problem.groups->ends, problem.count(), is_m ? problem.m : problem.k, is_m ? "m" : "k");
}

BlockParams KernelParams::block_params(const MatmulProblem& problem) const {
  const bool has_bias = problem.bias.has_value();
  if (is_mx(problem.a)) return MxMmadParams{{baseM, baseN, baseK}, l1Params, has_bias, l0cDB > 1};
  const int l1_stages = std::max<int>(l1BufferNum, 1);
  const BasicMmadParams basic{mL1, nL1, kL1, baseM, baseN, baseK, l1_stages, l0cDB, has_bias};
  check(basic, {{"mL1", "nL1", "kL1"}, {"baseM", "baseN", "baseK"}, "l1BufferNum", "l0cDB"});
  return basic;
}

int64_t ProblemTensors::Stack::bytes() const {
  if (count == 0 || first.empty()) return 0;
  return storage_bytes(first.type, std::max(count * stride, (*this)[count - 1].layout.end()));
}

ProblemTensors::ProblemTensors(const MatmulProblem& problem, const BasicSchedulerParams& params,
                               const GmAddresses& addresses)
    : problem_(problem) {
  check(problem);
  const bool splits_k = splits(problem, GroupAxis::kK);
  const int64_t b_count = splits_k ? 1 : problem.count();
  const int64_t c_count = splits(problem, GroupAxis::kM) ? 1 : problem.count();
  a = stack_of(addresses.a, problem.a, problem.a_pattern, problem.batch, problem.m, problem.k);
  b = stack_of(addresses.b, problem.b, problem.b_pattern, b_count, problem.k, problem.n);
  c = stack_of(addresses.c, problem.c, {}, c_count, problem.m, problem.n);
  if (params.innerBatch > 1) move_batch_inside(a, problem, params.innerBatch);
  if (params.is_slice()) slice_rows(a, problem, params);
  if (problem.bias) {
    const int64_t count = problem.groups ? problem.count() : 1;
    bias = stack_of(addresses.bias, *problem.bias, {}, count, 1, problem.n);
  }
  if (!is_mx(problem.a)) return;

  int64_t scales = splits_k ? 0 : scale_count(problem.k);
  for (int64_t index = 0; splits_k && index < problem.count(); ++index) {
    first_scales_.push_back(scales);
    scales += scale_count(problem.shape_of(index).k);
  }
  scale_a = stack_of(addresses.scale_a, DType::kE8M0, scale_a_pattern(problem.a_pattern), 1,
                     problem.m, scales);
  scale_b = stack_of(addresses.scale_b, DType::kE8M0, scale_b_pattern(problem.b_pattern), b_count,
                     scales, problem.n);
}

TensorProduct ProblemTensors::operator[](int64_t index) const {
  TensorProduct product{{a[index], scale_a[index]},
                        {b[index].transposed(), scale_b[index].transposed()},
                        bias[index],
                        c[index],
                        problem_.activation};
  if (!problem_.groups) return product;
  const auto [first, length] = span_of(*problem_.groups, index);
  if (problem_.groups->axis == GroupAxis::kM) return product.slice(first, 0, length, problem_.n);
  product = product.slice_k(first, length);
  if (is_mx(problem_.a)) {
    for (Matrix* scales : {&product.a.scales, &product.b.scales}) {
      *scales = scales->slice(0, first_scales_[index], scales->rows(), scale_count(length));
    }
  }
  return product;
}

}  // namespace cubemm
