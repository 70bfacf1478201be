#include "cubemm/plan/cube_planner.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <functional>

#include "ascend/plan/named_params.hpp"
#include "ascend/plan/rough_cost.hpp"
#include "cubemm/ascend/components/cube_launch.hpp"
#include "cubemm/ascend/components/exact_operands.hpp"

namespace cubemm::cube {

namespace {

using Values = std::vector<int64_t>;

/// A parameter, and what to try for it once the earlier ones are set. Smaller values come first.
struct Choice {
  std::string_view name;
  std::function<Values(const KernelParams&)> values;
};

/// The usual sizes below `limit` that are multiples of `unit`, and then the limit itself.
Values sizes_within(const Values& usual, int64_t limit, int64_t unit) {
  Values sizes;
  std::ranges::copy_if(usual, std::back_inserter(sizes),
                       [&](int64_t size) { return size < limit && size % unit == 0; });
  if (limit <= usual.back()) sizes.push_back(limit);
  return sizes;
}

std::vector<Choice> choices_for(const MatmulProblem& problem, const NamedParams& given) {
  const GemmShape largest = problem.largest_shape();
  const auto base_sizes = [&](const Values& usual, int64_t extent, int64_t unit,
                              std::initializer_list<const char*> l1_names) {
    int64_t limit = round_up(std::max<int64_t>(extent, 1), unit);
    for (const char* name : l1_names) {
      if (given.contains(name)) limit = std::clamp<int64_t>(given.at(name), 1, limit);
    }
    return [sizes = sizes_within(usual, limit, unit)](const KernelParams&) { return sizes; };
  };
  const auto fixed = [](const Values& values) {
    return [=](const KernelParams&) { return values; };
  };
  const Values sides{16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 384, 512};
  const int64_t across = std::max(kFractalRows, fractal_width(problem.a));
  const OperandTypes types = problem.types();

  std::vector<Choice> choices{
      {"baseM", base_sizes(sides, largest.m, types.trans_a ? across : kFractalRows, {"mL1"})},
      {"baseN", base_sizes(sides, largest.n, types.trans_b ? kFractalRows : across, {"nL1"})},
      {"baseK", base_sizes({16, 32, 64, 128, 256, 512}, largest.k, k_unit(problem.a),
                           {"kL1", "kAL1", "kBL1"})},
      // An L1 tile of several L0 tiles moves no less than one L0 tile as large as its pass.
      {"mL1", [](const KernelParams& p) { return Values{p.baseM}; }},
      {"nL1", [](const KernelParams& p) { return Values{p.baseN}; }},
      {"l0cDB", fixed({1, 2})},
      // A core's consecutive tiles are sure to share an operand only if all tiles do.
      {"fullLoad", [=, &problem](const KernelParams& p) {
         Values modes{0};
         if (problem.is_grouped() || problem.batch > 1) return modes;
         if (largest.m <= p.mL1) modes.push_back(A_FULL_LOAD_MODE);
         if (largest.n <= p.nL1) modes.push_back(B_FULL_LOAD_MODE);
         return modes;
       }}};
  const auto windows = [=](const KernelParams& p) {
    // The timeline does not know that short copies are slow, so keep to the documents' advice.
    constexpr int64_t kShortest = 64;
    Values lengths{round_up(std::clamp<int64_t>(largest.k, 1, kShortest), std::max(p.baseK, 1U))};
    while (lengths.size() < 3 && lengths.back() < largest.k) lengths.push_back(2 * lengths.back());
    return lengths;
  };
  if (is_mx(problem.a)) {
    choices.push_back({"kAL1", windows});
    choices.push_back({"kBL1", [](const KernelParams& p) { return Values{p.l1Params.kAL1}; }});
    choices.push_back({"scaleKL1", [](const KernelParams& p) {
                         return Values{std::max(p.l1Params.kAL1, p.l1Params.kBL1)};
                       }});
  } else {
    choices.push_back({"kL1", windows});
    choices.push_back({"l1BufferNum", fixed({1, 2, 4})});
  }
  if (!problem.is_grouped() && problem.batch == 1) {
    // The scheduler cuts these down to the cores that the last round leaves idle.
    choices.push_back({"mTailCnt", fixed({1, 4})});
    choices.push_back({"nTailCnt", [](const KernelParams& p) {
                         return p.mTailCnt > 1 ? Values{4} : Values{1, 4};
                       }});
  }
  return choices;
}

BlockTiling block_tiling(const MatmulProblem& problem, const KernelParams& params, int64_t k) {
  const BlockParams block = params.block_params(problem);
  if (const auto* mx = std::get_if<MxMmadParams>(&block)) return tiling_of(*mx, params.full_load);
  return tiling_of(std::get<BasicMmadParams>(block), params.full_load, k);
}

struct Candidate {
  KernelParams params;
  BufferPlan buffers;
  RoughCost cost;
};

class Search {
 public:
  Search(const MatmulProblem& problem, const Chip& chip, const NamedParams& given)
      : problem_(problem),
        chip_(chip),
        sample_(problem),
        choices_(choices_for(problem, given)),
        k_(problem.largest_shape().k) {
    KernelParams params;
    for (const auto& [name, value] : given) set_param(problem, params, name, value);
    const ProblemTensors checked(problem, params, {});
    std::erase_if(choices_, [&](const Choice& choice) { return given.contains(choice.name); });
    choose(0, params);
    if (best_by_tile_.empty()) std::rethrow_exception(first_error_);
  }

  /// The best for each shape of L0 tile, best first.
  std::vector<Candidate> shortlist() const {
    std::vector<Candidate> all;
    all.reserve(best_by_tile_.size());
    for (const auto& [tile, candidate] : best_by_tile_) all.push_back(candidate);
    std::ranges::stable_sort(all, {}, [](const Candidate& each) { return each.cost.cycles; });
    return all;
  }

 private:
  void choose(size_t index, KernelParams params) {
    if (index == choices_.size()) return consider(params);
    for (const int64_t value : choices_[index].values(params)) {
      set_param(problem_, params, choices_[index].name, std::min<int64_t>(value, UINT32_MAX));
      choose(index + 1, params);
    }
  }

  void consider(const KernelParams& params) try {
    const BlockTiling tiling = block_tiling(problem_, params, k_);
    const BufferPlan buffers(chip_, problem_.types(), tiling);
    // Only the first error is ever shown, and throwing the others would be slow.
    if ((first_error_ || !best_by_tile_.empty()) && buffers.overflow(chip_)) return;
    buffers.check_fits(chip_);
    if (params.mL1 == 0 || params.nL1 == 0) fail("mL1 or nL1 is 0; expected positive sizes");
    const Candidate candidate{params, buffers,
                              rough_cost(problem_, sample_, chip_, params, tiling, buffers.pass)};
    Candidate& best =
        best_by_tile_.try_emplace({params.baseM, params.baseN}, candidate).first->second;
    if (candidate.cost.cycles < best.cost.cycles) best = candidate;
  } catch (const ValueError&) {
    if (!first_error_) first_error_ = std::current_exception();
  }

  const MatmulProblem& problem_;
  const Chip& chip_;
  ProductSample sample_;
  std::vector<Choice> choices_;
  int64_t k_;
  std::map<std::pair<uint32_t, uint32_t>, Candidate> best_by_tile_;
  std::exception_ptr first_error_;
};

/// What a run records, counted in Mmads. A sliced A takes a copy for each slice.
double recorded_mmads(const Plan& plan) {
  constexpr double kOpsPerMmad = 8;
  const KernelParams& params = plan.params;
  const uint32_t slices = params.is_slice() ? params.baseM / params.sliceM : 0;
  return plan.mmads * (1 + slices / kOpsPerMmad);
}

void check_recordable(const char* what, double mmads) {
  if (mmads <= kMostMmads) return;
  fail(what, " takes about ", std::llround(mmads), " Mmads; expected at most ", kMostMmads);
}

/// Runs the timeline for as many rounds of tiles as `budget` Mmads allow, and for one at least.
void estimate_time(Plan& plan, double budget) {
  const double rounds = static_cast<double>(ceil_div(plan.tiles, plan.chip.cores));
  const double mmads = recorded_mmads(plan);
  const double run = mmads > budget ? std::max(1.0, std::floor(rounds * budget / mmads)) : rounds;
  plan.is_sampled = run < rounds;
  const double scale = plan.is_sampled ? rounds / run : 1;
  check_recordable("one round of tiles", mmads / scale);

  // Nothing is read: the timeline needs the addresses only to tell the arrays apart.
  std::array<uint8_t, 6> names{};
  const MatmulKernel kernel{plan.problem,
                            plan.params,
                            {names.data(), &names[1], &names[2], &names[3], &names[4], &names[5]},
                            std::llround(run) * plan.chip.cores};
  plan.estimate =
      launch(plan.chip, plan.chip.cores, {}, std::cref(kernel), {.estimate_only = true}).estimate;
  for (CoreTime& core : plan.estimate.cores) {
    core.seconds *= scale;
    for (double& seconds : core.busy_seconds) seconds *= scale;
  }
  plan.estimate.seconds = plan.chip.launch_seconds + plan.estimate.slowest_core().seconds;
}

}  // namespace

Plan plan(const MatmulProblem& problem, const Chip& chip, const NamedParams& given) {
  check(chip);
  check(problem);
  check_types(chip, problem.a, problem.b);
  // The timeline decides among the best few, as long as that stays quick.
  constexpr size_t kMostFinalists = 8;
  constexpr double kBudget = 300'000;
  const std::vector<Candidate> shortlist = Search(problem, chip, given).shortlist();
  std::vector<Plan> finalists;
  double spent = 0;
  for (const auto& [params, buffers, cost] : shortlist) {
    Plan finalist{problem, chip, params, buffers, 0, cost.mmads};
    spent += recorded_mmads(finalist);
    if (!finalists.empty() && (spent > kBudget || finalists.size() == kMostFinalists)) break;
    finalist.tiles = ProblemSchedule(problem, params, chip.cores).size();
    estimate_time(finalist, kBudget);
    finalists.push_back(std::move(finalist));
  }
  return *std::ranges::min_element(finalists, {},
                                   [](const Plan& each) { return each.estimate.seconds; });
}

Simulation simulate(const Plan& plan, uint32_t seed) {
  check_recordable("the tiling", recorded_mmads(plan));
  ExactOperands operands(plan.problem, plan.params, seed);
  const MatmulKernel kernel{plan.problem, plan.params, operands.addresses()};
  Report report = launch(plan.chip, plan.chip.cores, operands.buffers(), std::cref(kernel));
  return {std::move(report), operands.mismatches()};
}

}  // namespace cubemm::cube
