//! Commands that arrive and end side by side, which a store may keep together.

use actonce::{
    engine::Listing,
    machine::Input,
    model::{CommandFilter, ReportStatus, State, Timestamp},
};

use crate::rig::{Rig, cancel, names, serve, submit, submit_with};

contract! {
    each_of_many_outcomes_in_one_commit_is_its_own_and_pages_miss_none,
    a_changed_outcome_leaves_its_neighbour_as_it_was,
    a_loser_between_two_outcomes_is_left_out,
    a_range_of_times_finds_a_command_that_committed_long_after_it_was_created,
}

async fn listed(rig: &Rig, listing: Listing) -> Vec<String> {
    let commands = rig.store.commands(&rig.fleet, &listing).await.unwrap();
    commands.iter().map(|command| command.id().to_string()).collect()
}

async fn each_of_many_outcomes_in_one_commit_is_its_own_and_pages_miss_none(rig: Rig) {
    let ids: Vec<_> = (0..80).map(|index| format!("{index:02}")).collect();
    let ended = || ids.iter().filter(|id| !["00", "40", "41", "79"].contains(&id.as_str()));
    rig.commit(ids.iter().map(|id| submit(id, "b")).collect()).await;
    let mut cancels: Vec<_> = ended().map(|id| cancel(id, "b")).collect();
    for (_, input) in &mut cancels {
        if let Input::Cancel(request) = input {
            request.note = format!("Because of {}.", request.id);
        }
    }
    let (draft, written) = rig.commit(cancels).await;
    for command in draft.commands(&written) {
        assert_eq!(rig.command(command.id()).await, Some(command));
    }
    assert_eq!(rig.command("40").await.unwrap().status.state, State::Created);

    let filter = CommandFilter { states: [State::Cancelled].into(), ..CommandFilter::default() };
    let (mut listing, mut all) = (Listing { filter, limit: 7, ..Listing::default() }, Vec::new());
    while let page @ [.., last] = &listed(&rig, listing.clone()).await[..] {
        listing.before = Some(rig.command(last).await.unwrap().number);
        all.extend_from_slice(page);
    }
    assert_eq!(all, ended().rev().cloned().collect::<Vec<_>>());
}

async fn a_changed_outcome_leaves_its_neighbour_as_it_was(rig: Rig) {
    let stop = submit_with("stop", "a", |spec| spec.type_name = "motor.stop".parse().unwrap());
    rig.commit(vec![serve("a"), submit("unlock", "a"), stop]).await;
    let succeeded = async |id| ("a", rig.report(id, ReportStatus::Succeeded).await);
    rig.commit(vec![succeeded("unlock").await, succeeded("stop").await]).await;
    rig.do_chores().await;
    let before = rig.command("stop").await.unwrap();
    assert!(before.status.result.is_some());

    let (draft, written) = rig.commit(vec![("a", rig.report("unlock", ReportStatus::Rejected).await)]).await;
    let disputed = rig.command("unlock").await.unwrap();
    assert!(disputed.status.needs_review);
    assert_eq!((draft.commands(&written), rig.command("stop").await), (vec![disputed], Some(before)));
    let census = rig.store.census(&rig.fleet).await.unwrap();
    assert_eq!((census.live, census.needs_review), (vec![], 1));
}

async fn a_loser_between_two_outcomes_is_left_out(rig: Rig) {
    rig.commit(vec![submit("1", "a"), submit("2", "b"), submit("3", "a")]).await;
    let mut slow = rig.draft(vec![cancel("1", "a"), cancel("2", "b"), cancel("3", "a")]).await;
    slow.join_pages();
    rig.commit(vec![submit("4", "b")]).await;
    assert_eq!(names(&rig.write(&slow).await.unwrap().lost), ["b"]);
    for (id, state) in [("1", State::Cancelled), ("2", State::Created), ("3", State::Cancelled)] {
        assert_eq!(rig.command(id).await.unwrap().status.state, state, "{id}");
    }
}

async fn a_range_of_times_finds_a_command_that_committed_long_after_it_was_created(rig: Rig) {
    let slow = rig.draft(vec![submit("slow", "a")]).await;
    let mut between = rig.draft(vec![submit("between", "b")]).await;
    // Many positions, so that the commits before and after it are far apart in the log.
    between.pages.resize(600, between.pages[0].clone());
    rig.write(&between).await.unwrap();
    rig.commit(vec![submit("last", "c")]).await;
    rig.write(&slow).await.unwrap();

    let created = async |id| Some(rig.command(id).await.unwrap().terms.create_time);
    let (middle, last) = (created("between").await, created("last").await);
    for _ in 0..2 {
        for (created_after, created_before, expected) in [
            (None, middle, "slow"),
            (middle, None, "last between"),
            (middle, last, "between"),
            (last, None, "last"),
            (None, Some(Timestamp(1)), ""),
        ] {
            let listing = Listing { created_after, created_before, limit: 9, ..Listing::default() };
            assert_eq!(listed(&rig, listing).await.join(" "), expected);
        }
        rig.do_chores().await;
    }
}
