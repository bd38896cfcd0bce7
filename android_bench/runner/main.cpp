// Serves one job of runtime/devices/protocol.py with ExecuTorch, on Android or Linux: burstport-runner JOB_FOLDER

#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "network.h"
#include "request.h"

namespace burstport {
namespace {

using Clock = std::chrono::steady_clock;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Threads inherit it, so this comes before the pool is made.
void keep_to(const std::vector<int>& cores) {
  if (cores.empty()) return;
  cpu_set_t wanted, granted;
  CPU_ZERO(&wanted);
  for (const int core : cores) CPU_SET(core, &wanted);
  // The kernel drops cores that are absent, and says so only if none is left.
  if (sched_setaffinity(0, sizeof wanted, &wanted) || sched_getaffinity(0, sizeof granted, &granted) ||
      CPU_COUNT(&granted) != static_cast<int>(cores.size())) {
    throw std::runtime_error("Choose --cores from those that are usable, numbered from 0 to at most " +
                             std::to_string(sysconf(_SC_NPROCESSORS_CONF) - 1));
  }
}

long long memory_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind(field + ":", 0) == 0) return 1024 * std::stoll(line.substr(field.size() + 1));
  }
  return 0;
}

std::vector<std::vector<Bytes>> read_cases(const Request& request, const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::vector<Bytes>> cases(request.cases);
  for (auto& arrays : cases) {
    for (const Input& input : request.inputs) {
      Bytes& array = arrays.emplace_back(size_in_bytes(input));
      if (!file.read(array.data(), array.size())) throw std::runtime_error(path + " is missing or cut short");
    }
  }
  return cases;
}

void check_written(std::ofstream& file) {
  if (!file.flush()) throw std::runtime_error(std::string("Cannot write the results: ") + std::strerror(errno));
}

template <typename Items>
std::string json_list(const Items& items) {
  std::ostringstream text;
  const char* separator = "";
  for (const auto& item : items) text << std::exchange(separator, ",") << item;
  return "[" + text.str() + "]";
}

std::string json_object(const std::map<std::string, double>& figures) {
  std::ostringstream text;
  const char* separator = "";
  for (const auto& [name, figure] : figures) {
    text << std::exchange(separator, ",") << '"';
    for (const char letter : name) text << (letter < ' ' || letter > '~' || strchr("\"\\", letter) ? ' ' : letter);
    text << "\":" << figure;
  }
  return "{" + text.str() + "}";
}

// Writes each output as it lies in memory, and returns the layouts.
std::string store(const std::vector<EValue>& outputs, std::ofstream& file) {
  std::vector<std::string> layouts;
  for (const EValue& output : outputs) {
    if (!output.isTensor()) throw std::runtime_error("One of its outputs is not a tensor");
    const auto tensor = output.toTensor();
    layouts.push_back(R"({"dtype":")" + dtype_name(tensor.scalar_type()) + R"(","shape":)" + json_list(tensor.sizes()) +
                      R"(,"strides":)" + json_list(tensor.strides()) + R"(,"offset":)" + std::to_string(file.tellp()) +
                      "}");
    file.write(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
    check_written(file);
  }
  return json_list(layouts);
}

void serve(const std::string& job) {
  const auto started = Clock::now();
  const Request request = read_request(job + "/request.txt");
  alarm(request.timeout);
  keep_to(request.cores);
  const size_t threads = use_threads(request.threads);
  auto cases = read_cases(request, job + "/inputs.bin");

  const std::string artifact = job + "/" + request.artifact;
  const long long resident = memory_bytes("VmRSS");
  auto start = Clock::now();
  Network network(artifact);
  const double load_ms = ms_since(start);

  std::ofstream outputs(job + "/outputs.bin", std::ios::binary);
  check_written(outputs);
  const Arguments timed = network.prepare(request.inputs, cases[0]);
  start = Clock::now();
  const auto first_outputs = network.run(timed);
  const double first_run_ms = ms_since(start);
  std::vector<std::string> layouts = {store(first_outputs, outputs)};
  for (size_t index = 1; index < cases.size(); ++index) {
    const Arguments arguments = network.prepare(request.inputs, cases[index]);
    layouts.push_back(store(network.run(arguments), outputs));
  }
  for (size_t run = 0; run < request.warm_up; ++run) network.run(timed);

  std::cout << "burstport-timing-begins\n" << std::flush;
  std::vector<double> runs_ms;
  const double began_ms = ms_since(started);
  while (runs_ms.size() < request.most_runs &&
         (runs_ms.size() < request.fewest_runs || ms_since(started) - began_ms < 1000 * request.seconds)) {
    start = Clock::now();
    network.run(timed);
    runs_ms.push_back(ms_since(start));
  }
  const double ended_ms = ms_since(started);
  std::cout << "burstport-timing-ends\n" << std::flush;
  const long long peak = memory_bytes("VmHWM") - resident;  // before the profiler loads a second copy
  const std::string operators = request.profile ? json_object(profile(artifact, timed)) : "{}";

  std::ofstream reply(job + "/reply.json");
  reply.precision(9);
  reply << R"({"protocol":)" << kProtocol << R"(,"runtime":"executorch )" EXECUTORCH_VERSION R"(","threads":)" << threads
        << R"(,"outputs":)" << json_list(layouts) << R"(,"load_ms":)" << load_ms << R"(,"first_run_ms":)"
        << first_run_ms << R"(,"runs_ms":)" << json_list(runs_ms) << R"(,"timing_began":)" << began_ms / 1000
        << R"(,"timing_ended":)" << ended_ms / 1000 << R"(,"peak_memory_bytes":)" << peak << R"(,"operators_ms":)"
        << operators << "}";
  check_written(reply);
}

}  // namespace
}  // namespace burstport

int main(int count, char** arguments) {
  try {
    if (count != 2) throw std::runtime_error("Give one argument, the job's folder");
    burstport::serve(arguments[1]);
    return 0;
  } catch (const std::exception& error) {
    std::cout << "burstport-error: " << error.what() << std::endl;
    return 2;
  }
}
