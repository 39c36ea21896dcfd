/**
 * A button that sends a command to a device at most once per press, whatever is tapped twice, reloaded
 * or lost on the way. It has no dependencies, and needs no secure context.
 */
export type Options = {
    device: string;
    /**
     * A command type from the catalog.
     */
    type: string;
    /**
     * Its URL. By default, the page's own origin.
     */
    server?: string;
    /**
     * A function is asked once for each press.
     */
    token?: string | (() => string | Promise<string>);
    /**
     * Tells apart two buttons of one device and type.
     */
    name?: string;
    /**
     * How long one try waits for the outcome. 30 seconds by default.
     */
    waitMs?: number;
    /**
     * A tap this soon after an outcome is the same press. One second by default.
     */
    guardMs?: number;
};
export type Receipt = {
    commandId: string;
    /**
     * Such as `STATE_SUCCEEDED`.
     */
    state: string;
    /**
     * Such as `EFFECT_CONFIRMED`.
     */
    effect: string;
    reason?: string;
    message?: string;
    done?: boolean;
    result?: unknown;
};
export type Outcome = {
    /**
     * `nothing_sent` means that the
     * device did not act and never will, and `failed` that it went wrong after the device may have begun.
     */
    status: "done" | "nothing_sent" | "possibly_sent" | "failed";
    /**
     * The press's command ID.
     */
    id: string;
    /**
     * For a person.
     */
    message: string;
    /**
     * This call sent nothing, and tells of an earlier press.
     */
    repeat: boolean;
    receipt?: Receipt;
};
export type Press = {
    id: string;
    endedAt?: number;
};
export declare class Button {
    /** @param {Options} options */
    constructor(options: Options);
    /** Whether the last press has no known outcome. If so, `press` looks it up and sends nothing. */
    get pending(): boolean;
    /**
     * Sends the command, unless an earlier press is under way, in doubt or only just over. It never rejects.
     * @param {Record<string, unknown>} [params]
     * @returns {Promise<Outcome>}
     */
    press(params?: Record<string, unknown>): Promise<Outcome>;
    /**
     * Finds out what became of a press that is pending, as after a reload. It never sends a command.
     * @returns {Promise<Outcome | undefined>}
     */
    resume(): Promise<Outcome | undefined>;
    /** Gives up on a press that is in doubt, so that the next is a new command. Let only a person choose this. */
    forget(): void;
}
export type Call = (method: string, request: object, until?: number) => Promise<Receipt>;
