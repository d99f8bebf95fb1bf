//! Decides where an operation goes, from its route and from where its document is.

use std::collections::BTreeMap;

use rusqlite::Connection;

use super::error::Result;
use super::placements::{self, NOT_ARRIVED, Placement, Updates};
use super::plan::Plan;
use super::routing::{ChildId, Operation};
use super::settings::Mode;
use crate::records::Action;
use crate::sql::Sql;

/// Where one operation goes.
pub(super) struct Placed {
    pub to: Vec<ChildId>,
    /// Children that get a delete in its place.
    pub away_from: Vec<ChildId>,
    /// For an add, the holders before it.
    pub held_by: Vec<ChildId>,
}

/// `Ok(Err(why))` rejects the operation, which then has changed nothing.
type Placing = Result<Result<Placed, String>>;

/// Changes placements, and keeps each child's count in step.
pub(super) struct Placer<'a> {
    db: &'a Connection,
    plan: &'a Plan,
    /// Whose turn it is in round-robin mode.
    rotation: i64,
    growth: BTreeMap<ChildId, i64>,
}

impl<'a> Placer<'a> {
    pub fn new(db: &'a Connection, plan: &'a Plan) -> Result<Self> {
        let rotation = db.value("SELECT rotation FROM hub", [])?.unwrap_or(0);
        Ok(Self { db, plan, rotation, growth: BTreeMap::new() })
    }

    pub fn finish(self) -> Result<()> {
        self.db.run("UPDATE hub SET rotation = ?", [self.rotation])?;
        for (child, growth) in self.growth {
            self.db.run(
                "UPDATE children SET documents = documents + ? WHERE id = ?",
                (growth, child),
            )?;
        }
        Ok(())
    }

    /// `latest` is the operation's sequence, and `digest` its hash if it is an aggregate.
    pub fn place(
        &mut self,
        operation: &Operation,
        among: &[ChildId],
        latest: i64,
        digest: Option<i64>,
    ) -> Placing {
        match operation.action {
            Action::Add => self.add(operation, among, latest, digest),
            Action::Update => self.update(operation, among, latest),
            Action::Delete => self.delete(&operation.reference, among, latest).map(Ok),
        }
    }

    fn add(
        &mut self,
        Operation { reference, route, .. }: &Operation,
        among: &[ChildId],
        latest: i64,
        digest: Option<i64>,
    ) -> Placing {
        let route: Vec<_> = route.iter().flatten().copied().collect();
        let mut new = match self.plan.routing.choose(reference, &route, among, self.rotation) {
            Ok(holders) => Placement { holders, route, latest, digest, updates: None },
            Err(why) => return Ok(Err(why)),
        };
        // Most references are new, and for those this one statement is all.
        if new.store_if_new(self.db, reference)? {
            self.rotation += 1;
            self.count(&new.holders, 1);
            return Ok(Ok(Placed { to: new.holders, away_from: Vec::new(), held_by: Vec::new() }));
        }
        let old = placements::find(self.db, reference)?.unwrap_or_default();
        match old.holders.iter().find(|holder| among.contains(holder)) {
            Some(&holder) if self.plan.routing.mode == Mode::RoundRobin => {
                new.holders = vec![holder]
            }
            _ => self.rotation += 1,
        }
        let away_from = self.leave(reference, &old, &new)?;
        Ok(Ok(Placed { to: new.holders, away_from, held_by: old.holders }))
    }

    fn update(
        &mut self,
        Operation { reference, route, .. }: &Operation,
        among: &[ChildId],
        latest: i64,
    ) -> Placing {
        let routing = &self.plan.routing;
        let refuse = |why: &str| Ok(Err(format!("{why}; send the whole document")));
        let old = match placements::find(self.db, reference)? {
            Some(old) if old.holders.is_empty() => {
                return refuse(
                    "it updates a document that has been deleted, or whose add was cancelled",
                );
            }
            None if !routing.needs_only_the_reference(&self.plan.reference_field) => {
                return refuse(
                    "it updates a document that the hub has not seen, and so cannot route",
                );
            }
            old => old.unwrap_or_default(),
        };
        let before = old.updates.unwrap_or(Updates { count: 0, after: old.latest });
        let updates = Some(Updates { count: before.count + 1, ..before });
        let mut new =
            Placement { latest, digest: old.digest.map(|_| NOT_ARRIVED), updates, ..old.clone() };
        let merged: Option<Vec<_>> = route
            .iter()
            .enumerate()
            .map(|(index, field)| field.or(old.route.get(index).copied()))
            .collect();
        let is_unseen = old.holders.is_empty();
        let changes_route =
            route.iter().any(Option::is_some) && merged.as_ref() != Some(&old.route);
        if is_unseen || changes_route {
            if let Some(route) = merged
                && let Ok(holders) = routing.choose(reference, &route, among, 0)
                && (is_unseen || holders == old.holders)
            {
                new.holders = holders;
                new.route = route;
            } else {
                return refuse("the update would move the document to another child");
            }
        }
        self.store(reference, &old, &new)?;
        // A new mirror may have been filled from a copy, which the hub cannot know.
        let to = if routing.mode == Mode::Mirror { among.into() } else { new.holders };
        Ok(Ok(Placed { to, away_from: Vec::new(), held_by: Vec::new() }))
    }

    fn delete(&mut self, reference: &str, among: &[ChildId], latest: i64) -> Result<Placed> {
        let old = placements::find(self.db, reference)?.unwrap_or_default();
        let mut to = self.leave(reference, &old, &Placement { latest, ..Placement::default() })?;
        if old.holders.is_empty() || self.plan.routing.mode == Mode::Mirror {
            to.extend(among);
            to.sort_unstable();
            to.dedup();
        }
        Ok(Placed { to, away_from: Vec::new(), held_by: Vec::new() })
    }

    /// Stores the new placement. Returns the children that must now delete the document.
    fn leave(&mut self, reference: &str, old: &Placement, new: &Placement) -> Result<Vec<ChildId>> {
        self.store(reference, old, new)?;
        let mut away = placements::leftovers(self.db, reference)?;
        for &child in &away {
            placements::clear_leftover(self.db, reference, child, new.latest)?;
        }
        away.extend(&old.holders);
        away.retain(|child| !new.holders.contains(child));
        away.sort_unstable();
        away.dedup();
        for &child in &away {
            placements::note_leftover(self.db, reference, child, new.latest)?;
        }
        Ok(away)
    }

    /// Takes back an add or a delete that `child` will never be sent, if nothing has happened to the
    /// reference since. An add may have been on its way, so that child is still owed a delete.
    pub fn take_back(
        &mut self,
        reference: &str,
        child: ChildId,
        action: Action,
        sequence: i64,
    ) -> Result<()> {
        let Some(old) = placements::find(self.db, reference)?.filter(|old| old.latest == sequence)
        else {
            return Ok(());
        };
        let mut new = old.clone();
        if action == Action::Add {
            new.holders.retain(|&holder| holder != child);
            placements::note_leftover(self.db, reference, child, sequence)?;
        } else if placements::clear_leftover(self.db, reference, child, sequence)? {
            new.holders.push(child);
            new.route.clear();
        }
        self.store(reference, &old, &new)
    }

    fn store(&mut self, reference: &str, old: &Placement, new: &Placement) -> Result<()> {
        self.count(&old.holders, -1);
        self.count(&new.holders, 1);
        new.store(self.db, reference)
    }

    fn count(&mut self, holders: &[ChildId], change: i64) {
        holders.iter().for_each(|&holder| *self.growth.entry(holder).or_default() += change);
    }
}
