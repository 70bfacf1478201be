// The planner and simulator of the cube engine. cubemm.cube gives their results types.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"
#include "bindings.hpp"
#include "cubemm/plan/cube_planner.hpp"

namespace cubemm::python {

namespace {

int64_t parse_integer(std::string_view name, nb::handle object) {
  if (PyIndex_Check(object.ptr()) == 0) {
    fail<TypeError>(name, " is a ", class_of(object), "; expected an integer");
  }
  const int64_t value = PyNumber_AsSsize_t(object.ptr(), nullptr);  // saturates
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

Pattern parse_layout(const char* name, nb::handle object) {
  const size_t index = parse_word(name, object, {"nd", "dn", "nz", "zn"});
  return {index < 2 ? Storage::kStrided : Storage::kFractal, index % 2 == 1};
}

MatmulProblem parse_problem(const nb::dict& fields) {
  const auto integer = [&](const char* name) { return parse_integer(name, fields[name]); };
  const auto type = [&](const char* name) -> std::optional<DType> {
    if (fields[name].is_none()) return std::nullopt;
    return parse_type(name, nb::str(nb::handle(fields[name])).c_str(), /*or_mx=*/true);
  };
  MatmulProblem problem{integer("m"), integer("n"), integer("k"), integer("batch"),
                        type("dtype").value_or(DType::kFloat16)};
  problem.b = type("b_dtype").value_or(problem.a);
  problem.c = type("out_dtype").value_or(is_float(problem.a) ? problem.a : problem.c);
  problem.bias = type("bias_dtype");
  problem.a_pattern = parse_layout("a_layout", fields["a_layout"]);
  problem.b_pattern = parse_layout("b_layout", fields["b_layout"]);
  problem.activation = parse_epilogue(fields["activation"]).activation;
  const auto axis =
      static_cast<GroupAxis>(parse_word("group_axis", fields["group_axis"], {"m", "k"}));
  check(problem);
  if (!fields["offs"].is_none() || !fields["sizes"].is_none()) {
    const int64_t extent = axis == GroupAxis::kM ? problem.m : problem.k;
    problem.groups = {import_ends(fields["offs"], fields["sizes"], -1, extent), axis};
  }
  return problem;
}

nb::dict figures_of(const cube::Chip& chip) {
  nb::dict figures;
  figures["name"] = chip.name;
  cube::for_each_figure(chip, [&](const char* name, auto value) { figures[name] = value; });
  return figures;
}

cube::Chip parse_chip(const nb::dict& figures) {
  cube::Chip chip{nb::str(nb::handle(figures["name"])).c_str()};
  cube::for_each_figure(chip, [&]<class T>(const char* name, T& field) {
    if constexpr (std::is_integral_v<T>) {
      field = parse_integer(name, figures[name]);
    } else if (!nb::try_cast(figures[name], field)) {
      fail<TypeError>(name, " is a ", class_of(figures[name]), "; expected a number");
    }
  });
  return chip;
}

nb::dict describe(const cube::Estimate& estimate) {
  nb::dict busy;
  for (const Pipe pipe : cube::kPipes) {
    busy[std::string(cube::name_of(pipe)).c_str()] =
        estimate.slowest_core().busy_seconds[static_cast<size_t>(pipe)];
  }
  nb::list cores;
  for (const cube::CoreTime& core : estimate.cores) cores.append(core.seconds);
  nb::dict fields;
  fields["seconds"] = estimate.seconds;
  fields["bottleneck"] = cube::name_of(estimate.bottleneck());
  fields["busy_seconds"] = busy;
  fields["core_seconds"] = nb::tuple(cores);
  fields["l2_miss_share"] = estimate.l2_miss_share;
  return fields;
}

cube::Plan make_plan(const nb::dict& problem_fields, const nb::dict& figures,
                     const nb::dict& params) {
  const MatmulProblem problem = parse_problem(problem_fields);
  const cube::Chip chip = parse_chip(figures);
  cube::NamedParams given;
  for (const auto& [key, value] : params) {
    const std::string name = nb::str(key).c_str();
    given[name] = parse_integer(name, value);
  }
  const nb::gil_scoped_release release;
  return cube::plan(problem, chip, given);
}

/// (name, bytes used, capacity) of each buffer that the chip has.
nb::list buffers_of(const cube::Plan& plan) {
  nb::list buffers;
  for (const cube::Memory memory : cube::kMemories) {
    const int64_t capacity = plan.chip.capacity(memory);
    if (capacity == 0) continue;
    buffers.append(nb::make_tuple(cube::name_of(memory), plan.buffers.need(memory), capacity));
  }
  return buffers;
}

/// (batch entry or group, row, column, rows, columns) of each tile, in the scheduler's order.
nb::list tiles_of(const cube::Plan& plan) {
  const ProblemSchedule schedule(plan.problem, plan.params, plan.chip.cores);
  nb::list tiles;
  for (int64_t tile = 0; tile < schedule.size(); ++tile) {
    const auto [index, region] = schedule.locate(tile);
    tiles.append(nb::make_tuple(index, region.row, region.col, region.rows, region.cols));
  }
  return tiles;
}

double multiply_adds(const cube::Plan& plan) {
  const MatmulProblem& problem = plan.problem;
  GemmShape shape{problem.m, problem.n, problem.k};
  if (const auto& groups = problem.groups) {
    (groups->axis == GroupAxis::kM ? shape.m : shape.k) =
        groups->ends.empty() ? 0 : groups->ends.back();
  }
  return static_cast<double>(problem.batch * shape.m * shape.n) * static_cast<double>(shape.k);
}

/// (fault, buffer, count, the whole text) of each.
nb::list findings_of(const cube::Simulation& simulation) {
  nb::list findings;
  for (const cube::Finding& finding : simulation.report.findings) {
    std::ostringstream text;
    text << finding;
    findings.append(
        nb::make_tuple(cube::name_of(finding.fault), finding.buffer, finding.count, text.str()));
  }
  return findings;
}

nb::bytes trace_of(const cube::Simulation& simulation) {
  std::ostringstream trace;
  cube::write_trace(trace, simulation.report);
  return nb::bytes(trace.view().data(), trace.view().size());
}

}  // namespace

void bind_cube(nb::module_& module) {
  using cube::Plan, cube::Simulation;
  module.def("cube_chip", [](std::string_view name) { return figures_of(cube::chip_named(name)); });
  nb::class_<Simulation>(module, "CubeSimulation")
      .def_ro("mismatches", &Simulation::mismatches)
      .def("findings", findings_of)
      .def("estimate", [](const Simulation& self) { return describe(self.report.estimate); })
      .def("trace", trace_of);
  nb::class_<Plan>(module, "CubePlan")
      .def_ro("tile_count", &Plan::tiles)
      .def_ro("is_sampled", &Plan::is_sampled)
      .def("params", [](const Plan& self) { return cube::named_params(self.problem, self.params); })
      .def("estimate", [](const Plan& self) { return describe(self.estimate); })
      .def("buffers", buffers_of)
      .def("tiles", tiles_of)
      .def("multiply_adds", multiply_adds)
      .def("simulate", cube::simulate, nb::call_guard<nb::gil_scoped_release>());
  module.def("cube_plan", make_plan);
}

}  // namespace cubemm::python
