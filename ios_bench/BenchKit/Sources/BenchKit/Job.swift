import Foundation

/// The app's whole life: `execute`, made safe for devicectl. Returns the exit status.
///
/// devicectl often loses track of an app that ends within a second, and can report 0 for one that aborts. So this
/// waits before anything can fail, and prints the status itself.
public func launch(_ command: String, job: URL, on platform: Platform) async -> Int32 {
    try? await Task.sleep(nanoseconds: 2_000_000_000)
    let status = await execute(command, job: job, on: platform)
    tell("burstport-status: \(status)")
    return status
}

/// Carries out the driver's command on the job's folder, and returns the exit status.
func execute(_ command: String, job: URL, on platform: Platform) async -> Int32 {
    do {
        switch command {
        case "clean":
            try empty(job)
        case "condition":
            tell("burstport-condition: " + String(decoding: try json(await platform.condition()), as: UTF8.self))
        case "run":
            let request = try Request(text: String(contentsOf: job.appendingPathComponent("request.txt"), encoding: .utf8))
            alarm(UInt32(clamping: request.timeout))
            defer { alarm(0) }
            try await serve(request, job: job, on: platform)
        default:
            throw Failure("There is no command \(command)")
        }
        return 0
    } catch {
        if command == "run" { try? empty(job) }  // the driver may be gone, and unable to
        let isFull = (error as? CocoaError)?.code == .fileWriteOutOfSpace
        let sentence = isFull ? "No space left on the device" : error.localizedDescription
        tell("burstport-error: " + sentence.replacingOccurrences(of: "\n", with: " "))
        return 2
    }
}

/// Leaves the folder there and empty, or devicectl would create it as root.
private func empty(_ job: URL) throws {
    try FileManager.default.createDirectory(at: job, withIntermediateDirectories: true)
    for name in try FileManager.default.contentsOfDirectory(atPath: job.path) {
        try FileManager.default.removeItem(at: job.appendingPathComponent(name))
    }
}

private func serve(_ first: Request, job: URL, on platform: Platform) async throws {
    let started = now()
    var request = first
    try assembleParts(request, job: job)
    var cases = try request.split(Data(contentsOf: job.appendingPathComponent("inputs.bin")))
    let footprint = platform.memory().now
    let loading = now()
    let engine = try await platform.load(job.appendingPathComponent(request.artifact), for: request)
    let loadMs = 1000 * (now() - loading)

    while true {
        let (outputs, casesMs) = try run(cases, on: engine, into: job.appendingPathComponent("outputs.bin"))
        try engine.set(inputs: cases[0])
        for _ in 0..<request.warmUp { try engine.run() }

        var runsMs: [Double] = []
        var conditions: [Condition] = []
        let began = now()
        while runsMs.count < request.maxRuns && (runsMs.count < request.minRuns || now() - began < request.seconds) {
            if now() - began >= (conditions.last?.seconds ?? 0) + max(1, request.seconds / 20) {
                var condition = await platform.condition()
                condition.seconds = now() - began
                conditions.append(condition)
            }
            runsMs.append(try timeOneRun(engine))
        }
        let ended = now()

        let peak = max(0, platform.memory().peak - footprint)  // before the plan loads a second copy
        let plan = try await request.idleTimeout > 0 ? [:] : engine.computePlan()
        let reply = Reply(
            runtime: engine.runtime, outputs: outputs, loadMs: loadMs, firstRunMs: casesMs[0], casesMs: casesMs,
            runsMs: runsMs, timingBegan: began - started, timingEnded: ended - started, peakMemoryBytes: peak,
            computePlan: plan, conditions: conditions)
        try json(reply).write(to: job.appendingPathComponent("reply.json"), options: .atomic)
        if request.idleTimeout == 0 { return }
        request.cases = try await waitForBatch(request, job: job)
        cases = try request.split(Data(contentsOf: job.appendingPathComponent("inputs.bin")))
    }
}

/// Moves the flat files that the driver sent into folders that the app owns.
private func assembleParts(_ request: Request, job: URL) throws {
    for (number, path) in request.parts.enumerated() {
        let place = job.appendingPathComponent(path)
        try FileManager.default.createDirectory(at: place.deletingLastPathComponent(), withIntermediateDirectories: true)
        try FileManager.default.moveItem(at: job.appendingPathComponent("part-\(number)"), to: place)
    }
}

/// Runs each case once and writes the outputs. Returns their layouts, and each run's milliseconds.
private func run(_ cases: [[Buffer]], on engine: Engine, into file: URL) throws -> ([[ArrayLayout]], [Double]) {
    var casesMs: [Double] = []
    var data = Data()
    let layouts = try cases.map { inputs -> [ArrayLayout] in
        try engine.set(inputs: inputs)
        casesMs.append(try timeOneRun(engine))
        return try engine.outputs().map { output in
            defer { data.append(output.data) }
            return ArrayLayout(dtype: output.dtype, shape: output.shape, strides: output.strides, offset: data.count)
        }
    }
    try data.write(to: file)
    return (layouts, casesMs)
}

/// Tells the driver that this batch is done, and returns the number of cases in the next.
private func waitForBatch(_ request: Request, job: URL) async throws -> Int {
    alarm(0)
    try FileManager.default.removeItem(at: job.appendingPathComponent("inputs.bin"))
    tell("burstport-batch-done")
    let deadline = now() + Double(request.idleTimeout)
    while now() < deadline {
        let line = (try? String(contentsOf: job.appendingPathComponent("next.txt"), encoding: .utf8)) ?? ""
        if line.hasSuffix("\n"), let cases = Int(line.dropLast()), cases > 0 {  // or else it is half copied
            for name in ["next.txt", "reply.json", "outputs.bin"] {
                try FileManager.default.removeItem(at: job.appendingPathComponent(name))
            }
            alarm(UInt32(clamping: request.timeout))
            return cases
        }
        try await Task.sleep(nanoseconds: 5_000_000)
    }
    throw Failure("It got no more inputs for \(request.idleTimeout) s, and ended. Try again")
}

private func timeOneRun(_ engine: Engine) throws -> Double {
    let start = now()
    try engine.run()
    return 1000 * (now() - start)
}

/// Prints a line at once. `print` would keep it in a buffer while the driver waits for it.
private func tell(_ line: String) { try? FileHandle.standardOutput.write(contentsOf: Data((line + "\n").utf8)) }

private func now() -> Double { Double(DispatchTime.now().uptimeNanoseconds) / 1e9 }
