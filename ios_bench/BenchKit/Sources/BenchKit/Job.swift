import Foundation

/// Carries out the driver's command on the job's folder, and returns the exit status.
public func execute(_ command: String, job: URL, on platform: Platform) async -> Int32 {
    do {
        switch command {
        case "clean":
            if FileManager.default.fileExists(atPath: job.path) { try FileManager.default.removeItem(at: job) }
            try FileManager.default.createDirectory(at: job, withIntermediateDirectories: true)
        case "condition":
            print("burstport-condition: " + String(decoding: try json(await platform.condition()), as: UTF8.self))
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
        let isFull = (error as? CocoaError)?.code == .fileWriteOutOfSpace
        let sentence = isFull ? "No space left on the device" : error.localizedDescription
        print("burstport-error: " + sentence.replacingOccurrences(of: "\n", with: " "))
        return 2
    }
}

private func serve(_ request: Request, job: URL, on platform: Platform) async throws {
    let started = now()
    let cases = try request.split(Data(contentsOf: job.appendingPathComponent("inputs.bin")))
    let footprint = platform.memory().now
    let loading = now()
    let engine = try await platform.load(job.appendingPathComponent(request.artifact), for: request)
    let loadMs = 1000 * (now() - loading)

    func timed() throws -> Double {
        let start = now()
        try engine.run()
        return 1000 * (now() - start)
    }

    var firstRunsMs: [Double] = []
    var data = Data()
    let outputs = try cases.map { inputs -> [Stored] in
        try engine.set(inputs: inputs)
        firstRunsMs.append(try timed())
        return try engine.outputs().map { output in
            defer { data.append(output.data) }
            return Stored(dtype: output.dtype, shape: output.shape, strides: output.strides, offset: data.count)
        }
    }
    try data.write(to: job.appendingPathComponent("outputs.bin"))
    data = Data()
    try engine.set(inputs: cases[0])
    for _ in 0..<request.warmUp { try engine.run() }

    var runsMs: [Double] = []
    var conditions: [Condition] = []
    let began = now()
    while runsMs.count < request.mostRuns && (runsMs.count < request.fewestRuns || now() - began < request.seconds) {
        if now() - began >= (conditions.last?.seconds ?? 0) + max(1, request.seconds / 20) {
            var condition = await platform.condition()
            condition.seconds = now() - began
            conditions.append(condition)
        }
        runsMs.append(try timed())
    }
    let ended = now()

    let peak = max(0, platform.memory().peak - footprint)  // before the plan loads a second copy
    let reply = Reply(
        runtime: engine.runtime, outputs: outputs, loadMs: loadMs, firstRunMs: firstRunsMs[0], runsMs: runsMs,
        timingBegan: began - started, timingEnded: ended - started, peakMemoryBytes: peak,
        computePlan: try await engine.computePlan(), conditions: conditions)
    try json(reply).write(to: job.appendingPathComponent("reply.json"), options: .atomic)
}

private func now() -> Double { Double(DispatchTime.now().uptimeNanoseconds) / 1e9 }
