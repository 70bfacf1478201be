// cubemm._core. The cubemm package documents and wraps it.
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "array.hpp"
#include "bindings.hpp"
#include "cubemm/core/error.hpp"
#include "cubemm/core/executor.hpp"
#include "cubemm/cpu/ceilings.hpp"
#include "cubemm/cpu/isa.hpp"
#include "library_call.hpp"

namespace cubemm::python {

namespace {

/// nanobind already raises every std::invalid_argument as ValueError.
void translate_type_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
}

double measure_bandwidth(nb::handle memory) {
  Array array("memory", memory);
  array.require_bytes();
  array.require_rank(1, 1);
  const View bytes = array.view(DType::kInt8, Fold::kRows);
  if (bytes.col_stride != 1) fail("memory has stride ", bytes.col_stride, "; expected 1");
  return cpu::measure_bandwidth({bytes.data, static_cast<size_t>(bytes.cols)});
}

double seconds_in_library(const nb::callable& call) {
  double seconds = 0;
  const std::unique_ptr<double, void (*)(double*)> running(stopwatch = &seconds,
                                                           [](double*) { stopwatch = nullptr; });
  call();
  return seconds;
}

void bind_machine(nb::module_& module) {
  module.def("set_num_threads", set_num_threads);
  module.def("num_threads", num_threads);
  module.attr("MAX_THREADS") = kMaxThreads;
  module.def("set_max_isa", cpu::set_max_isa);
  module.def("current_isa", cpu::current_isa);
  module.def("available_isas", cpu::available_isas);
  module.def("kernel_names", cpu::kernel_names);
  module.def("recomputed_outputs", cpu::recomputed_outputs);
  module.def("measure_peak", cpu::measure_peak);
  module.def("measure_bandwidth", measure_bandwidth);
  module.def("seconds_in_library", seconds_in_library);
}

}  // namespace

}  // namespace cubemm::python

NB_MODULE(_core, module) {
  using namespace cubemm::python;
  nb::set_leak_warnings(false);  // objects held by globals at exit are no leak
  initialise_numpy();
  nb::register_exception_translator(translate_type_error);
  module.attr("VERSION") = CUBEMM_VERSION;
  bind_machine(module);
  bind_tensors(module);
  bind_linear(module);
  bind_matmul(module);
  bind_moe(module);
  bind_cube(module);
}
