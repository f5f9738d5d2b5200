/** What the server sends and takes; answers.py and edits.py have the same types. */

/**
 * @typedef {"none" | "predicted" | "labelled" | "partial" | "edited" | "accepted"} State
 * @typedef {{name: string, state: State, confidence: number | null, note: string}} CaseRow
 * @typedef {{name: string, value: number, colour: string}} ShownClass
 */

/**
 * @typedef {object} TrainingStatus
 * @property {"idle" | "preparing" | "training" | "finished" | "stopped" | "failed"} stage
 * @property {number} seconds
 * @property {number} budget_seconds
 * @property {number} step
 * @property {number[]} losses
 * @property {number | null} dice
 * @property {string[]} warnings
 * @property {string | null} error
 */

/**
 * @typedef {object} Overview
 * @property {string} project
 * @property {string} project_id
 * @property {number} stamp
 * @property {CaseRow[]} cases Those that have changed.
 * @property {ShownClass[]} classes
 * @property {boolean} can_change_classes
 * @property {{steps: number, scans: number | null} | null} model
 * @property {TrainingStatus} training
 * @property {number} left_to_predict
 * @property {string | null} prediction_problem
 * @property {string | null} saving_problem
 * @property {number | null} revision
 * @property {string | null} newest_prediction
 * @property {boolean} is_predicting
 */

/**
 * @typedef {0 | 1 | 2} Axis
 * @typedef {[number, number, number]} Voxel
 * @typedef {[number, number]} Point Column and row in a slice. A voxel spans from n to n + 1.
 * @typedef {{name: string, kind: string, usual: [number, number]}} ChannelInfo
 */

/**
 * @typedef {object} AxisInfo
 * @property {number} size
 * @property {number} spacing
 * @property {[string, string] | null} ends
 * @property {string} plane
 * @property {boolean} is_reversed
 * @property {number} tilt_degrees
 */

/**
 * @typedef {object} ScanInfo
 * @property {[AxisInfo, AxisInfo, AxisInfo]} axes
 * @property {Axis} main_axis
 * @property {boolean} has_millimetres
 * @property {ChannelInfo[]} channels
 */

/**
 * @typedef {object} CaseStatus
 * @property {string} name
 * @property {number} revision
 * @property {string | null} prediction
 * @property {boolean} is_complete
 * @property {boolean} from_prediction
 * @property {boolean} has_overlaps
 * @property {number[]} not_drawn
 * @property {boolean} can_undo
 * @property {boolean} can_redo
 * @property {number[][]} slices
 */

/**
 * @typedef {{scan: ScanInfo, status: CaseStatus, middle: Voxel}} OpenedCase
 * @typedef {{revision: number, prediction: string | null, drawn: number[], predicted: number[], doubt: number[], palette: number[][]}} MaskAnswer
 * @typedef {{name: string, saved: string, record: {accepted: boolean, complete: boolean}}} Version
 */

/**
 * @typedef {"replace" | "add" | "remove"} Mode
 * @typedef {{kind: "paint", axis: Axis, runs: number[], value: number | null, mode: Mode}} Paint
 * @typedef {Paint
 *   | {kind: "piece", voxel: Voxel, axis: Axis | null, value: number | null, prediction: string | null}
 *   | {kind: "between", axis: Axis, index: number, value: number, mode: Mode}
 *   | {kind: "accept", slice: [Axis, number] | null, prediction: string | null}
 *   | {kind: "clear", slice: [Axis, number]}
 *   | {kind: "undo" | "redo"}
 *   | {kind: "restore", version: string | null}} Change
 * @typedef {Change & {id: string, case: string}} Edit
 */

export {};
