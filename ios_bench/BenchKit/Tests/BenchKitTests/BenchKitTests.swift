import StandIns
import XCTest

@testable import BenchKit

private let text = """
    protocol 2
    target coreml
    artifact model.bin
    compute_units cpu-gpu
    seconds 0.0
    cases 2
    warm_up 2
    min_runs 5
    max_runs 5
    idle_timeout 0
    timeout 60
    input uint8 2 1 3 my frames
    input int16 0 gain
    output image

    """

final class BenchKitTests: XCTestCase {
    let job = FileManager.default.temporaryDirectory.appendingPathComponent("job \(UUID())")

    override func setUpWithError() throws {
        try FileManager.default.createDirectory(at: job, withIntermediateDirectories: true)
        try Data(text.utf8).write(to: job.appendingPathComponent("request.txt"))
        try Data(0..<10).write(to: job.appendingPathComponent("inputs.bin"))
        try Data().write(to: job.appendingPathComponent("model.bin"))
    }

    override func tearDownWithError() throws { try FileManager.default.removeItem(at: job) }

    func testInputsAreCutCaseByCase() throws {
        let cases = try Request(text: text).split(Data(0..<10))
        XCTAssertEqual(cases.map { $0.map { Array($0.data) } }, [[[0, 1, 2], [3, 4]], [[5, 6, 7], [8, 9]]])
        XCTAssertEqual(cases[0].map(\.name), ["my frames", "gain"])
        XCTAssertEqual(cases[0].map(\.strides), [[3, 1], []])
        XCTAssertThrowsError(try Request(text: text).split(Data(0..<9)))
    }

    func testBrokenRequestsAreRefused() {
        for (good, bad) in [
            ("protocol 2", "protocol 1"), ("cases 2", "cases 0"), ("timeout 60", "timeout soon"),
            ("uint8 2 1 3", "uint8 9 1 3"), ("uint8 2 1 3", "uint8 2 one 3"), ("uint8 2", "uint8 -1"),
        ] {
            XCTAssertThrowsError(try Request(text: text.replacingOccurrences(of: good, with: bad)), bad)
        }
    }

    func testAJobGivesOutputsAndEachRun() async throws {
        let platform = StandInPlatform()
        let status = await execute("run", job: job, on: platform)
        XCTAssertEqual(status, 0)
        XCTAssertEqual(platform.runs, 2 + 2 + 5)
        XCTAssertEqual(try Data(contentsOf: job.appendingPathComponent("outputs.bin")), Data(0..<10))
        let data = try Data(contentsOf: job.appendingPathComponent("reply.json"))
        let reply = try XCTUnwrap(JSONSerialization.jsonObject(with: data) as? [String: Any])
        XCTAssertEqual((reply["runs_ms"] as? [Any])?.count, 5)
        XCTAssertEqual(reply["peak_memory_bytes"] as? Int, 4000)
        XCTAssertEqual((reply["outputs"] as? [[[String: Any]]])?[1][1]["offset"] as? Int, 8)
    }

    func testAFailedJobLeavesNothing() async throws {
        try FileManager.default.removeItem(at: job.appendingPathComponent("model.bin"))
        let status = await execute("run", job: job, on: StandInPlatform())
        XCTAssertEqual(status, 2)
        XCTAssertEqual(try FileManager.default.contentsOfDirectory(atPath: job.path), [])
    }

    func testCleaningLeavesAnEmptyFolder() async throws {
        _ = await execute("clean", job: job, on: StandInPlatform())
        XCTAssertEqual(try FileManager.default.contentsOfDirectory(atPath: job.path), [])
    }

    func testThrottlingBeginsAtSerious() {
        let conditions = (0..<4).map { Condition(thermalState: $0, battery: -1, charging: false, lowPower: false) }
        XCTAssertEqual(conditions.map(\.throttling), [false, false, true, true])
        XCTAssertNil(conditions[0].batteryPercent)
    }

    /// Xcode cannot check it on Linux, but Foundation reads the same format.
    func testTheXcodeProjectIsWholeAndBuildsEverySource() throws {
        let root = (0..<4).reduce(URL(fileURLWithPath: #filePath)) { url, _ in url.deletingLastPathComponent() }
        let data = try Data(contentsOf: root.appendingPathComponent("BurstportBench.xcodeproj/project.pbxproj"))
        let project = try PropertyListSerialization.propertyList(from: data, format: nil) as? [String: Any]
        let objects = try XCTUnwrap(project?["objects"] as? [String: [String: Any]])
        let values = objects.values.flatMap(\.values).flatMap { $0 as? [String] ?? [$0 as? String ?? ""] }
        let references = values.filter { $0.count == 24 && $0.allSatisfy(\.isHexDigit) }
        XCTAssertEqual(Set(references + [project?["rootObject"] as? String ?? ""]), Set(objects.keys))
        let built = objects.values.compactMap { objects[$0["fileRef"] as? String ?? ""]?["path"] as? String }
        let sources = try FileManager.default.contentsOfDirectory(atPath: root.appendingPathComponent("App").path)
        XCTAssertEqual(Set(built), Set(sources.filter { $0.hasSuffix(".swift") }))
    }
}
