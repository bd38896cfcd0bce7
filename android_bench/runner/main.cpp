// Serves one job of runtime/devices/protocol.py with ExecuTorch, on Android or Linux: burstport-runner JOB_FOLDER

#include <sched.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <utility>

#include "network.h"
#include "request.h"

namespace burstport {
namespace {

using Clock = std::chrono::steady_clock;
using Cases = std::vector<std::vector<Bytes>>;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// Threads inherit the affinity, so call this before the pool is made.
void pin_to_cores(const std::vector<int>& cores) {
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

Cases read_cases(const Request& request, const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Cases cases(request.cases);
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

struct Timing {
  std::vector<double> runs_ms;
  double began_ms, ended_ms;  // since the runner started
};

Timing time_runs(Network& network, const Arguments& arguments, const Request& request, Clock::time_point started) {
  for (size_t run = 0; run < request.warm_up; ++run) network.run(arguments);
  std::cout << "burstport-timing-begins\n" << std::flush;
  std::vector<double> runs_ms;
  const double began_ms = ms_since(started);
  while (runs_ms.size() < request.max_runs &&
         (runs_ms.size() < request.min_runs || ms_since(started) - began_ms < 1000 * request.seconds)) {
    const auto start = Clock::now();
    network.run(arguments);
    runs_ms.push_back(ms_since(start));
  }
  const double ended_ms = ms_since(started);
  std::cout << "burstport-timing-ends\n" << std::flush;
  return {runs_ms, began_ms, ended_ms};
}

// Tells the driver that this batch is done, and returns the number of cases in the next.
size_t wait_for_batch(const std::string& job, const Request& request) {
  alarm(0);
  std::remove((job + "/inputs.bin").c_str());
  std::cout << "burstport-batch-done\n" << std::flush;
  for (const auto start = Clock::now(); ms_since(start) < 1000.0 * request.idle_timeout;) {
    std::ifstream file(job + "/next.txt");
    size_t cases = 0;
    if (file >> cases && cases && file.get() == '\n') {  // without its line end, it is half copied
      for (const char* name : {"/next.txt", "/reply.json", "/outputs.bin"}) std::remove((job + name).c_str());
      alarm(request.timeout);
      return cases;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  throw std::runtime_error("It got no more inputs for " + std::to_string(request.idle_timeout) +
                           " s, and ended. Try again");
}

void serve(const std::string& job) {
  const auto started = Clock::now();
  Request request = read_request(job + "/request.txt");
  alarm(request.timeout);
  pin_to_cores(request.cores);
  const size_t threads = use_threads(request.threads);
  Cases cases = read_cases(request, job + "/inputs.bin");

  const std::string artifact = job + "/" + request.artifact;
  const long long resident = memory_bytes("VmRSS");
  const auto loading = Clock::now();
  Network network(artifact);
  const double load_ms = ms_since(loading);

  while (true) {
    std::ofstream outputs(job + "/outputs.bin", std::ios::binary);
    check_written(outputs);
    std::vector<Arguments> arguments;
    std::vector<std::string> layouts;
    std::vector<double> cases_ms;
    for (auto& arrays : cases) {
      arguments.push_back(network.prepare(request.inputs, arrays));
      const auto start = Clock::now();
      const auto results = network.run(arguments.back());
      cases_ms.push_back(ms_since(start));
      layouts.push_back(store(results, outputs));
    }
    outputs.close();
    const Timing timing = time_runs(network, arguments[0], request, started);
    const long long peak = memory_bytes("VmHWM") - resident;  // before the profiler loads a second copy
    const std::string operators = request.profile ? json_object(profile(artifact, arguments[0])) : "{}";

    std::ofstream reply(job + "/reply.json");
    reply.precision(9);
    reply << R"({"protocol":)" << kProtocol << R"(,"runtime":"executorch )" EXECUTORCH_VERSION R"(","threads":)"
          << threads << R"(,"outputs":)" << json_list(layouts) << R"(,"load_ms":)" << load_ms << R"(,"first_run_ms":)"
          << cases_ms[0] << R"(,"cases_ms":)" << json_list(cases_ms) << R"(,"runs_ms":)" << json_list(timing.runs_ms)
          << R"(,"timing_began":)" << timing.began_ms / 1000 << R"(,"timing_ended":)" << timing.ended_ms / 1000
          << R"(,"peak_memory_bytes":)" << peak << R"(,"operators_ms":)" << operators << "}";
    check_written(reply);
    reply.close();
    if (!request.idle_timeout) return;
    cases.clear();
    request.cases = wait_for_batch(job, request);
    cases = read_cases(request, job + "/inputs.bin");
  }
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
